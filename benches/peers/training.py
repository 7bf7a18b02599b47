"""The peers' ways to do each case of training.rs."""

from collections.abc import Callable, Iterable

import torch
import torch.nn.functional as F
from common import HAS_PYG, Inputs, Matrix, Prepare, Product, Step, csr, each_product
from torch import Tensor


def weights_of(inputs: Inputs) -> Inputs:
    """Copies of the model's tensors. All but batch norm's statistics are trained."""
    names = [name for name in inputs if name.startswith("weights.")]
    copies = {name.removeprefix("weights."): inputs[name].clone() for name in names}
    statistics = ("running_mean", "running_var", "num_batches_tracked")
    return {name: x.requires_grad_(not name.endswith(statistics)) for name, x in copies.items()}


def train(parameters: Iterable[Tensor], loss_of: Callable[[], Tensor]) -> Step:
    optimizer = torch.optim.Adam(parameters, 0.01, weight_decay=5e-4, fused=True)

    def step() -> Tensor:
        optimizer.zero_grad()
        loss = loss_of()
        loss.backward()
        optimizer.step()
        return loss

    return step


def first_layer(product: Product, inputs: Inputs) -> Callable[[Tensor], Tensor]:
    """Dropout of the features, which stay sparse if they are, and their product with a weight."""
    p = inputs["dropout"].item()
    if "x" in inputs:
        return lambda weight: F.dropout(inputs["x"], p) @ weight
    x = Matrix(inputs, "x", product)
    return lambda weight: x.times(weight, F.dropout(inputs["x.values"], p))


def gcn(product: Product, inputs: Inputs) -> Step:
    a, weights, p = Matrix(inputs, "a", product), weights_of(inputs), inputs["dropout"].item()
    layers = [
        # Stored as [in, out], in which form no product has to copy them.
        (weights[f"{i}.lin.weight"].detach().T.contiguous().requires_grad_(), weights[f"{i}.bias"])
        for i in range(len(weights) // 2)
    ]
    project = first_layer(product, inputs)

    def loss() -> Tensor:
        weight, bias = layers[0]
        if "x" in inputs and weight.shape[0] < weight.shape[1]:
            hidden = torch.addmm(bias, a.times(F.dropout(inputs["x"], p)), weight)
        else:
            hidden = a.times(project(weight)).add_(bias)
        for weight, bias in layers[1:]:
            hidden = a.times(F.dropout(hidden.relu_(), p) @ weight).add_(bias)
        return F.cross_entropy(hidden.index_select(0, inputs["train"]), inputs["labels"])

    return train([parameter for layer in layers for parameter in layer], loss)


def gat(product: Product, inputs: Inputs) -> Step:
    from torch_geometric.nn import GATConv

    (features, hidden, classes), p = inputs["sizes"].tolist(), inputs["dropout"].item()
    # The graph has its self-loops already.
    first = GATConv(features, hidden, heads=8, dropout=p, add_self_loops=False)
    second = GATConv(8 * hidden, classes, dropout=p, add_self_loops=False)
    layers = torch.nn.ModuleList([first, second]).to(inputs["labels"].device)
    layers.load_state_dict(weights_of(inputs))
    edges = csr(inputs).to_sparse().indices().flip(0).contiguous()
    # The projection runs outside the layer, so that the features can stay sparse.
    weight = first.lin.weight.detach().T.contiguous().requires_grad_()
    first.lin = torch.nn.Identity()
    project = first_layer(product, inputs)

    def loss() -> Tensor:
        logits = second(F.dropout(F.elu(first(project(weight), edges)), p), edges)
        return F.cross_entropy(logits.index_select(0, inputs["train"]), inputs["labels"])

    return train([weight, *layers.parameters()], loss)


def lightgcn(product: Product, inputs: Inputs) -> Step:
    a, embedding = Matrix(inputs, "a", product), weights_of(inputs)["embedding"]
    batch = inputs["labels"].flatten()

    def loss() -> Tensor:
        layer, total = embedding, embedding.index_select(0, batch)
        for _ in range(3):
            layer = a.times(layer)
            total = total + layer.index_select(0, batch)
        user, item, other = (total / 4).chunk(3)
        return F.softplus((user * (other - item)).sum(1)).mean()

    return train([embedding], loss)


def mlp(inputs: Inputs) -> Step:
    weights = weights_of(inputs)

    def loss() -> Tensor:
        hidden = inputs["x"]
        for i in range(3):
            hidden = hidden.relu_() if i > 0 else hidden
            hidden = F.linear(hidden, weights[f"{i}.weight"], weights[f"{i}.bias"])
        return F.cross_entropy(hidden, inputs["labels"])

    return train(weights.values(), loss)


def adds(inputs: Inputs) -> Step:
    x = inputs["x"].detach().requires_grad_()

    def step() -> Tensor:
        total = x
        for _ in range(1000):
            total = total + x
        return torch.autograd.grad(total.sum(), x)[0]

    return step


WAYS: dict[str, dict[str, Prepare]] = {
    "gcn": each_product(gcn),
    "gat": {f"PyG, {name}": way for name, way in each_product(gat).items() if HAS_PYG},
    "lightgcn": each_product(lightgcn),
    "mlp": {"PyTorch": mlp},
    "adds": {"PyTorch": adds},
}
