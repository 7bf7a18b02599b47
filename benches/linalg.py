"""Times SciPy and PyTorch on the cases of `linalg.rs`."""

import argparse
import math
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse as sp  # type: ignore[import-untyped]
import torch
from scipy.sparse import linalg as sla
from torch import Tensor

Case = tuple[Callable[[], Any], Callable[[Any], Any]]


def numbers(*shape: int) -> Tensor:
    roots = np.sqrt(np.arange(1, math.prod(shape) + 1))
    return torch.from_numpy(roots * 1e5 % 2 - 1).reshape(shape)


def floats(*shape: int) -> list[Tensor]:
    x = numbers(*shape).float()
    return [x.flip(0), x]


def positive(*shape: int) -> Tensor:
    a = numbers(*shape)
    return a @ a.mT + torch.eye(shape[-1])


def grid(side: int, drift: float) -> Any:
    stencil = [-1 - drift, 2.0, drift - 1]
    lines = [sp.diags_array(stencil, offsets=[-1, 0, 1], shape=(n, n)) for n in [side + 1, side]]
    return sp.kronsum(*lines, format="csr")


def graph(nodes: int) -> Any:
    ends = ((numbers(2, 5 * nodes).abs() * 1e9).long() % nodes).numpy()
    half = sp.coo_array((np.ones(5 * nodes), ends), shape=(nodes, nodes))
    return (half + half.T).tocsr()


def symmetric_lu(a: Any) -> Any:
    """With what SuperLU's guide advises for a symmetric matrix."""
    options = {"SymmetricMode": True}
    return sla.splu(a.T, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.001, options=options)


def nearest(shift: float, a: Any) -> Any:
    lu = symmetric_lu(a - shift * sp.eye_array(a.shape[0], format="csr"))
    inverse = sla.LinearOperator(a.shape, lu.solve, dtype=a.dtype)
    return sla.eigsh(a, 6, sigma=shift, OPinv=inverse, tol=1e-12, v0=numbers(a.shape[0]).numpy())[0]


def largest(a: Any) -> Any:
    return sla.eigsh(a, 6, which="LA", tol=1e-12, v0=numbers(a.shape[0]).numpy())[0]


def gmres(a: Any, inverse: Any = None) -> Any:
    return sla.gmres(a, np.ones(a.shape[0]), rtol=1e-8, restart=30, M=inverse)[0]


def ilu(a: Any) -> Any:
    return sla.LinearOperator(a.shape, sla.spilu(a.tocsc()).solve, dtype=a.dtype)


def normal_equations(a: Any) -> Any:
    """SciPy has no sparse QR."""
    return symmetric_lu((a.T @ a).tocsr()).solve(a.T @ np.ones(a.shape[0]))


mesh, flow, matrices = partial(grid, 300, 0), partial(grid, 200, 0.3), partial(floats, 4096, 512)
CASES: dict[str, Case] = {
    "eigsh, smallest of a grid": (mesh, partial(nearest, 0)),
    "eigsh, inside a grid's": (mesh, partial(nearest, 0.5)),
    "eigsh, largest of a graph": (partial(graph, 30_000), largest),
    "gmres": (flow, gmres),
    "gmres with ILU": (flow, lambda a: gmres(a, ilu(a))),
    "sparse logdet": (mesh, lambda a: np.log(symmetric_lu(a).U.diagonal()).sum()),
    "sparse lstsq": (lambda: sp.vstack([flow(), grid(200, 0)]), normal_equations),
}
DENSE: dict[str, Callable[[Tensor], Any]] = {
    "solve": lambda a: torch.linalg.solve(a, a[..., :1]),
    "inv": torch.linalg.inv,
    "slogdet": lambda a: torch.linalg.slogdet(a)[1],
    "cholesky": torch.linalg.cholesky,
    "qr": lambda a: torch.linalg.qr(a)[1],
    "eigh": lambda a: torch.linalg.eigh(a)[0],
    "svd": lambda a: torch.linalg.svd(a, full_matrices=False)[1],
}
CASES |= {
    f"{name} of {shape}": (partial(positive, *shape), function)
    for shape in [[1, 1000, 1000], [1000, 32, 32], [100_000, 3, 3]]
    for name, function in DENSE.items()
}
CASES |= {
    "op prod": (matrices, lambda x: x[0].prod(1)),
    "op median": (matrices, lambda x: x[0].median(1)[0]),
    "op median of all": (matrices, lambda x: x[0].median()),
    "op floor_divide": (matrices, lambda x: x[0] // x[1]),
    "op atan2": (matrices, lambda x: torch.atan2(*x)),
    "op cross": (partial(floats, 1_000_000, 3), lambda x: torch.linalg.cross(*x)),
    "op kron": (partial(floats, 48, 48), lambda x: torch.kron(*x)),
    "op searchsorted": (
        lambda: [floats(100_000)[0].sort()[0], matrices()[0]],
        lambda x: torch.searchsorted(*x),
    ),
    "op einsum": (partial(floats, 8, 8, 256, 64), lambda x: torch.einsum("bhid,bhjd->bhij", *x)),
    "op diags and sparse kron": (lambda: None, lambda _: grid(500, 0).data),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("filters", nargs="*", default=[""])
    parser.add_argument("--seconds", type=float, default=2)
    args = parser.parse_args()
    for name, (make, run) in CASES.items():
        if not any(part in name for part in args.filters):
            continue
        began, least = time.perf_counter(), math.inf
        while least == math.inf or time.perf_counter() - began < args.seconds:
            given = make()
            start = time.perf_counter()
            result = run(given)
            least = min(least, time.perf_counter() - start)
        total = torch.as_tensor(result).double().abs().sum()
        print(f"{name:44} {least * 1e3:9.2f} {total:14.6e}", flush=True)


if __name__ == "__main__":
    main()
