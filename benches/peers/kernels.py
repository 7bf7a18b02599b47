"""The peers' ways to do each case of kernels.rs. Each prepares, and returns the step to time."""

from functools import partial
from typing import Any

import scipy.sparse
import torch
from common import (
    HAS_PYG,
    HAS_TORCH_SPARSE,
    Inputs,
    Matrix,
    Prepare,
    Product,
    Step,
    csr,
    each_product,
    reducing_product,
    scipy_csr,
)


def spmm(product: Product, inputs: Inputs) -> Step:
    return partial(product, csr(inputs), inputs["x"])


def spmm_scipy(inputs: Inputs) -> Step:
    return partial(scipy_csr(inputs).dot, inputs["x"].numpy())


def spmm_torch_sparse(inputs: Inputs) -> Step:
    from torch_sparse import SparseTensor

    crow, col = inputs["a.crow"].long(), inputs["a.col"].long()
    size = tuple(inputs["a.shape"].tolist())
    a = SparseTensor(rowptr=crow, col=col, value=inputs["a.values"], sparse_sizes=size)
    return partial(a.matmul, inputs["x"])


def spmm_transposed(product: Product, inputs: Inputs) -> Step:
    a, x = csr(inputs), inputs["x"].T.contiguous().T
    return lambda: product(a, x.contiguous())


def new_pattern(product: Product, inputs: Inputs) -> Step:
    x = inputs["x"].detach().requires_grad_()
    return lambda: torch.autograd.grad(product(csr(inputs), x), x, inputs["y"])[0]


def new_pattern_scipy(inputs: Inputs) -> Step:
    def step() -> Any:
        a = scipy_csr(inputs)
        a @ inputs["x"].numpy()
        return a.T @ inputs["y"].numpy()

    return step


def with_backward(product: Product, as_layer: bool, inputs: Inputs) -> Step:
    a = Matrix(inputs, "a", product)
    values, x = inputs["a.values"].detach().requires_grad_(), inputs["x"].detach().requires_grad_()

    def step() -> torch.Tensor:
        y = a.times(x.T, values).T if as_layer else a.times(x, values)
        return torch.autograd.grad(y, [values, x], inputs["y"])[0]

    return step


def dense_layer(inputs: Inputs) -> Step:
    a = csr(inputs)
    weight, x = a.to_dense().requires_grad_(), inputs["x"].detach().requires_grad_()
    kept = a.to_sparse().indices()
    places = kept[0] * a.shape[1] + kept[1]
    return lambda: torch.autograd.grad(x @ weight.T, [weight, x], inputs["y"])[0].take(places)


def sddmm(inputs: Inputs) -> Step:
    return partial(torch.sparse.sampled_addmm, csr(inputs), inputs["y"], inputs["x"].T, beta=0)


def softmax_coo(inputs: Inputs) -> Step:
    return partial(torch.sparse.softmax, csr(inputs).to_sparse().coalesce(), 1)


def softmax_segments(inputs: Inputs) -> Step:
    values, crow = inputs["a.values"], inputs["a.crow"].long()
    rows = torch.repeat_interleave(crow.diff())

    def step() -> torch.Tensor:
        peaks = torch.segment_reduce(values, "max", offsets=crow, unsafe=True)
        powers = (values - peaks.index_select(0, rows)).exp_()
        sums = torch.segment_reduce(powers, "sum", offsets=crow, unsafe=True)
        return powers.div_(sums.index_select(0, rows))

    return step


def softmax_pyg(inputs: Inputs) -> Step:
    from torch_geometric.utils import softmax

    return partial(softmax, inputs["a.values"], ptr=inputs["a.crow"].long())


def coo_to_csr_scipy(inputs: Inputs) -> Step:
    entries = (inputs["a.values"].numpy(), tuple(inputs["indices"].numpy()))
    return scipy.sparse.coo_array(entries, shape=inputs["a.shape"].tolist()).tocsr


def coo_to_csr_torch(inputs: Inputs) -> Step:
    size = inputs["a.shape"].tolist()
    return torch.sparse_coo_tensor(inputs["indices"], inputs["a.values"], size).to_sparse_csr


def spgemm_scipy(inputs: Inputs) -> Step:
    return partial(scipy_csr(inputs).dot, scipy_csr(inputs, "b"))


def bsr(inputs: Inputs) -> Step:
    return partial(torch.matmul, csr(inputs).to_sparse_bsr((16, 16)), inputs["x"])


WAYS: dict[str, dict[str, Prepare]] = {
    "spmm": each_product(spmm) | {"SciPy": spmm_scipy},
    # Neither MKL nor SciPy takes 16-bit numbers.
    "spmm_half": {"PyTorch sparse.mm": partial(spmm, reducing_product)},
    "spmm_transposed": each_product(spmm_transposed),
    "new_pattern": each_product(new_pattern) | {"SciPy": new_pattern_scipy},
    "spmm_backward": each_product(with_backward, False),
    "sddmm": {"PyTorch": sddmm},
    "softmax": {"PyTorch segment_reduce": softmax_segments, "PyTorch sparse.softmax": softmax_coo},
    "coo_to_csr": {"SciPy": coo_to_csr_scipy, "PyTorch": coo_to_csr_torch},
    "csr_to_csc": {
        "SciPy": lambda inputs: scipy_csr(inputs).tocsc,
        "PyTorch": lambda inputs: csr(inputs).to_sparse_csc,
    },
    "spgemm": {
        "SciPy": spgemm_scipy,
        "PyTorch": lambda inputs: partial(torch.matmul, csr(inputs), csr(inputs, "b")),
    },
    "bsr": each_product(spmm) | {"PyTorch BSR": bsr},
    "pruned": each_product(with_backward, True) | {"PyTorch dense": dense_layer},
}
if HAS_PYG:
    WAYS["softmax"]["PyG"] = softmax_pyg
if HAS_TORCH_SPARSE:
    WAYS["spmm"]["torch_sparse"] = spmm_torch_sparse
