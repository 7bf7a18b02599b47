"""Records PyTorch's and SciPy's results for recorded.rs, in factors.json."""

import json
import math
from pathlib import Path

import numpy as np
import scipy.sparse as sp
import torch
from scipy.sparse.linalg import eigsh, gmres, lsqr, splu
from torch import linalg


def numbers(shape, seed):
    at = torch.arange(1, math.prod(shape) + 1)
    return (0.37 * (at * (at + seed)).double()).sin().reshape(shape)


def positive(a):
    return a @ a.mT + torch.eye(4)


def eigh(a):
    values, vectors = linalg.eigh(positive(a))
    return [values, vectors**2]


def svd(a):
    u, s, vh = linalg.svd(a[:, :3], full_matrices=False)
    return [s, u**2, vh**2]


FUNCTIONS = {
    "inv": lambda a: [linalg.inv(a)],
    "det": lambda a: [linalg.det(a)],
    "slogdet": lambda a: linalg.slogdet(a)[::-1],
    "logdet": lambda a: [positive(a).logdet()],
    "solve": lambda a: [linalg.solve(a, numbers([2, 4], 5))],
    "lstsq": lambda a: [linalg.lstsq(a[..., :3], numbers([2, 4, 2], 5)).solution],
    "cholesky": lambda a: [linalg.cholesky(positive(a))],
    "qr": lambda a: linalg.qr(a[..., :3]),
    "eigh": eigh,
    "svd": svd,
}


def listed(x):
    return [float(f"{value:.13g}") for value in x.flatten().tolist()]


def dense_case(function):
    a = numbers([2, 4, 4], 3).requires_grad_()
    outputs = function(a)
    values = torch.cat([output.flatten() for output in outputs])
    (values * numbers(values.shape, 7)).sum().backward()
    return {"node": outputs[0].grad_fn.name(), "values": listed(values), "gradient": listed(a.grad)}


def laplacian(side, shift):
    size = side * side
    steps = [(at, step) for at in range(size) for step in [1, side] if step > 1 or (at + 1) % side]
    edges = np.array([[at, at + step] for at, step in steps if at + step < size])
    half = sp.coo_array((1.5 + np.sin(np.arange(len(edges))), edges.T), shape=(size, size))
    return (sp.diags_array((half + half.T).sum(1) + shift) - half - half.T).tocsc()


def sparse_cases():
    a, b = laplacian(10, 0.1), numbers([100], 0).numpy()
    drifting = (a - 0.3 * sp.triu(a, 1)).tocsc()
    return {
        "smallest": np.sort(eigsh(a, 4, which="SA", v0=b)[0]),
        "largest": np.sort(eigsh(a, 4, which="LA", v0=b)[0]),
        "nearest": np.sort(eigsh(a, 4, sigma=5, v0=b)[0]),
        "splu_logdet": np.log(abs(splu(drifting).U.diagonal())).sum(keepdims=True),
        "gmres": gmres(drifting, b, rtol=1e-12)[0][:10],
        "lsqr": lsqr(drifting[:, :10], b, atol=1e-15, btol=1e-15)[0],
    }


cases = {name: dense_case(function) for name, function in FUNCTIONS.items()}
cases |= {name: listed(values) for name, values in sparse_cases().items()}
lines = [f'"{name}":{json.dumps(case, separators=(",", ":"))}' for name, case in cases.items()]
Path(__file__).with_name("factors.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
