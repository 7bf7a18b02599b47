"""The models of sweep/steps.rs in eager PyTorch, with dense weights."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from common import Inputs, Prepare, Step
from torch import Tensor
from training import train, weights_of

HEAD_WIDTH = 32


def linear(weights: Inputs, name: object, x: Tensor) -> Tensor:
    return F.linear(x, weights[f"{name}.weight"], weights[f"{name}.bias"])


def block(weights: Inputs, index: int, x: Tensor, is_causal: bool) -> Tensor:
    def mapped(which: int, x: Tensor) -> Tensor:
        return linear(weights, f"{index}.map{which}", x)

    def norm(which: int, x: Tensor) -> Tensor:
        weight, bias = (weights[f"{index}.norm{which}.{part}"] for part in ("weight", "bias"))
        return F.layer_norm(x, x.shape[-1:], weight, bias)

    heads = (mapped(i, x).unflatten(2, (-1, HEAD_WIDTH)).transpose(1, 2) for i in range(3))
    mixed = F.scaled_dot_product_attention(*heads, is_causal=is_causal)
    x = norm(0, x + mapped(3, mixed.transpose(1, 2).flatten(2)))
    return norm(1, x + mapped(5, F.gelu(mapped(4, x))))


def transformer(weights: Inputs, inputs: Inputs) -> Tensor:
    x = F.embedding(inputs["x"], weights["words.weight"])
    for index in range(2):
        x = block(weights, index, x, True)
    return F.cross_entropy(linear(weights, "head", x).flatten(0, 1), inputs["labels"])


def encoder(weights: Inputs, inputs: Inputs) -> Tensor:
    # Only the run whose result is compared pays for keeping the pruned weights at zero.
    if "dropout" in inputs:
        kept = {name: inputs[f"weights.{name}"] != 0 for name in weights if "map" in name}
        weights = weights | {name: weights[name] * mask for name, mask in kept.items()}
    x = inputs["x"]
    for index in range(6):
        x = block(weights, index, x, False)
    return F.cross_entropy(linear(weights, "head", x.mean(1)), inputs["labels"])


def convnet(weights: Inputs, inputs: Inputs) -> Tensor:
    x = inputs["x"]
    for index in range(3):
        x = F.conv2d(x, weights[f"{index}.conv.weight"], padding=1)
        parts = ("running_mean", "running_var", "weight", "bias")
        x = F.batch_norm(x, *(weights[f"{index}.norm.{part}"] for part in parts), training=True)
        x = F.max_pool2d(x.relu_(), 2)
    return F.cross_entropy(linear(weights, "head", x.mean((2, 3))), inputs["labels"])


def edge_network(weights: Inputs, inputs: Inputs) -> Tensor:
    x, targets = inputs["x"], inputs["targets"]
    ends = torch.cat([x.index_select(0, inputs["sources"]), x.index_select(0, targets)], 1)
    messages = linear(weights, 1, F.silu(linear(weights, 0, ends)))
    return F.cross_entropy(linear(weights, 2, x.index_add(0, targets, messages)), inputs["labels"])


def laplacian(weights: Inputs, inputs: Inputs) -> Tensor:
    hidden = x = inputs["x"].detach().requires_grad_()
    for index in range(3):
        hidden = linear(weights, index, hidden).tanh()

    def slopes(y: Tensor) -> Tensor:
        return torch.autograd.grad(y.sum(), x, create_graph=True)[0]

    first = slopes(linear(weights, 3, hidden))
    return F.mse_loss(slopes(first[:, 0])[:, 0] + slopes(first[:, 1])[:, 1], inputs["labels"])


def prepare(model: Callable[[Inputs, Inputs], Tensor], inputs: Inputs) -> Step:
    weights = weights_of(inputs)
    parameters = [weight for weight in weights.values() if weight.requires_grad]
    return train(parameters, partial(model, weights, inputs))


WAYS: dict[str, dict[str, Prepare]] = {
    model.__name__: {"PyTorch": partial(prepare, model)}
    for model in (transformer, encoder, convnet, edge_network, laplacian)
}
