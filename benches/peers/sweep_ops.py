"""The ops of sweep/ops.rs in eager PyTorch."""

import itertools
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from common import Inputs, Prepare, Step
from torch import Tensor

Op = Callable[..., Tensor]


def operands(inputs: Inputs) -> list[Tensor]:
    names = sorted(name for name in inputs if name[0].isdigit())
    return [inputs[name].detach().requires_grad_(name.endswith("leaf")) for name in names]


def differentiate(op: Op, inputs: Inputs) -> Step:
    given = operands(inputs)
    leaves = [operand for operand in given if operand.requires_grad]
    if "seed" not in inputs:
        return lambda: op(*given)
    return lambda: torch.autograd.grad(op(*given), leaves, inputs["seed"])[0]


def by_target(reduce: str, messages: Tensor, targets: Tensor, nodes: Tensor) -> Tensor:
    index = targets.unsqueeze(1).expand_as(messages)
    return nodes.scatter_reduce(0, index, messages, reduce, include_self=False)


def batch_norm(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    return F.batch_norm(x, None, None, weight, bias, training=True)


def mixed(query: Tensor, key: Tensor, value: Tensor, offsets: Tensor | None = None) -> Tensor:
    scores = (query * query.shape[-1] ** -0.5) @ key.mT
    return (scores if offsets is None else scores + offsets).softmax(-1) @ value


def in_blocks(*heads: Tensor) -> Tensor:
    return mixed(*(x.unflatten(2, (-1, 256)) for x in heads)).flatten(2, 3)


def in_window(query: Tensor, key: Tensor, value: Tensor) -> Tensor:
    """Each block of 64 queries sees its own block of keys and the three before it."""
    count = query.shape[2] // 64

    def windows(x: Tensor) -> Tensor:
        blocks = F.pad(x, (0, 0, 192, 0)).unflatten(2, (-1, 64))
        return torch.cat([blocks[:, :, first : first + count] for first in range(4)], 3)

    arange = partial(torch.arange, device=query.device)
    is_padding = arange(count).view(-1, 1, 1) * 64 + arange(256) < 192
    offsets = torch.where(is_padding, -torch.inf, 0.0)
    return mixed(query.unflatten(2, (-1, 64)), windows(key), windows(value), offsets).flatten(2, 3)


def uncompared(_result: object) -> Tensor:
    return torch.zeros(())


def parameters(inputs: Inputs) -> list[Tensor]:
    copies = [operand.detach().clone().requires_grad_() for operand in operands(inputs)]
    for copy in copies:
        copy.grad = copy.detach().clone()
    return copies


def clip(foreach: bool, inputs: Inputs) -> Step:
    weights, bounds = parameters(inputs), (0.999**call for call in itertools.count(1))
    clip_norm = partial(torch.nn.utils.clip_grad_norm_, weights, foreach=foreach)
    return lambda: uncompared(clip_norm(next(bounds)))


def optimize(kind: Callable[..., torch.optim.Optimizer], inputs: Inputs) -> Step:
    optimizer = kind(parameters(inputs), 1e-3, fused=True)
    return lambda: uncompared(optimizer.step())


OPS: dict[str, Op] = {
    "add": torch.add,
    "mul by a row": torch.mul,
    "div": torch.div,
    "pow": lambda x: x.pow(2.5),
    "sqrt": torch.sqrt,
    "exp": torch.exp,
    "log1p": torch.log1p,
    "sin": torch.sin,
    "erf": torch.erf,
    "tanh": torch.tanh,
    "tanh, f64": torch.tanh,
    "sigmoid": torch.sigmoid,
    "relu": torch.relu,
    "elu": F.elu,
    "gelu": F.gelu,
    "silu": F.silu,
    "softplus": F.softplus,
    "clamp": lambda x: x.clamp(-1, 1),
    "where": lambda x, y: torch.where(x > 0, x, y),
    "cast to bf16 and back": lambda x: x.bfloat16().float(),
    "sum of rows": lambda x: x.sum(1),
    "sum of columns": lambda x: x.sum(0),
    "mean of all": torch.mean,
    "amax": lambda x: x.amax(1),
    "argmax": lambda x: x.argmax(1),
    "var": lambda x: x.var(1),
    "logsumexp": lambda x: x.logsumexp(1),
    "normalize": F.normalize,
    "cumsum": lambda x: x.cumsum(1),
    "softmax of rows": lambda x: x.softmax(1),
    "softmax of columns": lambda x: x.softmax(0),
    "log_softmax, 10 classes": lambda x: x.log_softmax(1),
    "layer norm": lambda x, weight, bias: F.layer_norm(x, [512], weight, bias),
    "RMS norm": lambda x, weight: F.rms_norm(x, [512], weight),
    "batch norm of rows": batch_norm,
    "batch norm of images": batch_norm,
    "cross-entropy": F.cross_entropy,
    "binary cross-entropy": F.binary_cross_entropy_with_logits,
    "mean squared error": F.mse_loss,
    "Huber loss": F.huber_loss,
    "cdist": torch.cdist,
    "transposed copy": lambda x: x.t().contiguous(),
    "permuted copy": lambda x: x.permute(0, 2, 3, 1).contiguous(),
    "cat": lambda *parts: torch.cat(parts, 1),
    "pad": lambda x: F.pad(x, [1, 1, 1, 1]),
    "flip": lambda x: x.flip(1),
    "tril": torch.tril,
    "index_select": lambda x, index: x.index_select(0, index),
    "index_add": lambda messages, targets, nodes: nodes.index_add(0, targets, messages),
    "embedding": lambda weight, index: F.embedding(index, weight),
    "gather": lambda x, index: x.gather(1, index),
    "scatter_add": lambda source, index, x: x.scatter_add(1, index, source),
    "scatter_reduce, max": partial(by_target, "amax"),
    "scatter_reduce, mean": partial(by_target, "mean"),
    "masked_fill": lambda x, flags: x.masked_fill(flags == 0, 0),
    "sort": lambda x: x.sort(dim=1, stable=True)[0],
    "topk": lambda x: x.topk(10, 1)[0],
    "unique": torch.unique,
    "bincount": torch.bincount,
    "nonzero": torch.nonzero,
    "randn": lambda x: uncompared(torch.randn_like(x)),
    "dropout": lambda x, seed: uncompared(torch.autograd.grad(F.dropout(x, 0.1), x, seed)),
    "matmul": torch.matmul,
    "matmul, f64": torch.matmul,
    "matrix times vector": torch.matmul,
    "batched matmul": torch.matmul,
    "many 3x3 products": torch.matmul,
    "linear": F.linear,
    "narrow linear": F.linear,
    "conv 3x3": partial(F.conv2d, padding=1),
    "conv 1x1": F.conv2d,
    "conv 7x7, stride 2": partial(F.conv2d, stride=2, padding=3),
    "depthwise conv": partial(F.conv2d, padding=1, groups=64),
    "conv1d": F.conv1d,
    "max pool": lambda x: F.max_pool2d(x, 2),
    "average pool": lambda x: F.avg_pool2d(x, 3, 2, 1),
    "short attention": F.scaled_dot_product_attention,
    "long causal attention": partial(F.scaled_dot_product_attention, is_causal=True),
    "causal attention, 4,096 positions": partial(F.scaled_dot_product_attention, is_causal=True),
    "attention in blocks of 256": in_blocks,
    "attention in a window of 256": in_window,
}

WAYS: dict[str, dict[str, Prepare]] = {
    name: {"PyTorch": partial(differentiate, op)} for name, op in OPS.items()
}
WAYS |= {
    "clip_grad_norm": {"PyTorch": partial(clip, False), "PyTorch foreach": partial(clip, True)},
    "Adam": {"PyTorch fused": partial(optimize, torch.optim.Adam)},
    "SGD with momentum": {
        "PyTorch fused": partial(optimize, partial(torch.optim.SGD, momentum=0.9))
    },
}
