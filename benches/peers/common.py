"""What the peers' kernels and models share: their fastest known set-up of a sparse product."""

import importlib.util
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch import Tensor

Inputs = dict[str, Tensor]
Step = Callable[[], Any]
Prepare = Callable[[Inputs], Step]
Product = Callable[[Tensor, Tensor], Tensor]

HAS_PYG = importlib.util.find_spec("torch_geometric") is not None
HAS_TORCH_SPARSE = importlib.util.find_spec("torch_sparse") is not None


def reducing_product(a: Tensor, x: Tensor) -> Tensor:
    """PyTorch's own CSR kernel, which it has for the CPU only."""
    return a @ x if x.is_cuda else torch.sparse.mm(a, x, "sum")


PRODUCTS: dict[str, Product] = {"PyTorch sparse.mm": reducing_product, "PyTorch @": torch.matmul}


def each_product(prepare: Callable[..., Step], *arguments: object) -> dict[str, Prepare]:
    """A way for each of PyTorch's two kernels, which `prepare` takes first."""
    return {name: partial(prepare, product, *arguments) for name, product in PRODUCTS.items()}


def csr(inputs: Inputs, name: str = "a") -> Tensor:
    crow, col, values = (inputs[f"{name}.{part}"] for part in ("crow", "col", "values"))
    return torch.sparse_csr_tensor(crow, col, values, inputs[f"{name}.shape"].tolist())


def scipy_csr(inputs: Inputs, name: str = "a") -> Any:
    arrays = tuple(inputs[f"{name}.{part}"].cpu().numpy() for part in ("values", "col", "crow"))
    return scipy.sparse.csr_array(arrays, shape=inputs[f"{name}.shape"].tolist())


def comparable(result: Any) -> Tensor:
    """A dense result, or the values of a sparse one with its indices sorted."""
    if isinstance(result, Tensor) and result.layout == torch.sparse_csr:
        arrays = (result.values(), result.col_indices(), result.crow_indices())
        parts = tuple(array.detach().cpu().numpy() for array in arrays)
        result = scipy.sparse.csr_array(parts, shape=result.shape)
    if scipy.sparse.issparse(result):
        result = result.sorted_indices().data
    if isinstance(result, np.ndarray):
        return torch.from_numpy(result)
    return (result if result.layout == torch.strided else result.values()).detach().cpu()


class Matrix:
    """A CSR pattern with its transpose built once."""

    def __init__(self, inputs: Inputs, name: str, product: Product) -> None:
        self.a, self.product = csr(inputs, name), product
        numbered = scipy_csr(inputs, name)
        numbered.data = np.arange(numbered.nnz, dtype=np.int32)
        flipped = numbered.T.tocsr()
        arrays = (flipped.indptr, flipped.indices, flipped.data)
        crow, col, self.order = (torch.from_numpy(array).to(self.a.device) for array in arrays)
        values = self.a.values().index_select(0, self.order)
        self.transposed = torch.sparse_csr_tensor(crow, col, values, flipped.shape)

    def times(self, x: Tensor, values: Tensor | None = None) -> Tensor:
        """The differentiable product, with the matrix's own values or with new ones."""
        return SparseProduct.apply(self, values, x)


def with_values(a: Tensor, values: Tensor | None) -> Tensor:
    if values is None:
        return a
    return torch.sparse_csr_tensor(a.crow_indices(), a.col_indices(), values, a.shape)


class SparseProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Matrix, values: Tensor | None, x: Tensor) -> Tensor:
        x = x.contiguous()
        ctx.matrix = matrix
        ctx.save_for_backward(values, x if ctx.needs_input_grad[1] else None)
        return matrix.product(with_values(matrix.a, values), x)

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[None, Tensor | None, Tensor | None]:
        matrix, (values, x), grad = ctx.matrix, ctx.saved_tensors, grads[0].contiguous()
        grad_values = grad_x = None
        if ctx.needs_input_grad[1]:
            grad_values = torch.sparse.sampled_addmm(matrix.a, grad, x.T, beta=0).values()
        if ctx.needs_input_grad[2]:
            moved = None if values is None else values.index_select(0, matrix.order)
            grad_x = matrix.product(with_values(matrix.transposed, moved), grad)
        return None, grad_values, grad_x
