"""Times asdex on JAX or CasADi on one problem of `derivatives.rs`, which runs this script."""

import json
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import asdex
import casadi
import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from safetensors.numpy import load_file

Inputs = dict[str, Any]
# Computes the matrix at a point, and turns what that returned into one of SciPy's.
Prepared = tuple[Callable[[Any], Any], Callable[[Any], Any]]

SECONDS = 0.5
RUNS = 5


def brusselator(u: Any, v: Any, roll: Callable[[Any, int, int], Any]) -> list[Any]:
    def diffusion(w: Any) -> Any:
        return 10 * (roll(w, 1, 0) + roll(w, -1, 0) + roll(w, 1, 1) + roll(w, -1, 1) - 4 * w)

    turnover = u * u * v
    return [diffusion(u) + turnover - 4.4 * u + 1, diffusion(v) - turnover + 3.4 * u]


def with_asdex(problem: str, inputs: Inputs) -> Prepared:
    start, end, weights = inputs["from"], inputs["to"], inputs["weights"]

    def reaction(x: Any) -> Any:
        u, v = x.reshape(inputs["x"].shape)
        return jnp.stack(brusselator(u, v, jnp.roll)).ravel()

    def flows(x: Any) -> Any:
        flow = jnp.tanh(x[start] - x[end]) * weights
        return (x**3).at[end].add(flow).at[start].add(-flow)

    def springs(x: Any) -> Any:
        offsets = x.reshape(-1, 2)[start] - x.reshape(-1, 2)[end]
        return ((jnp.sqrt((offsets**2).sum(1)) - weights) ** 2).sum()

    f = {"reaction": reaction, "flows": flows, "springs": springs}[problem]
    derive = asdex.hessian if problem == "springs" else asdex.jacobian
    matrix_at = jax.jit(derive(f, inputs["x"].ravel()))

    def to_scipy(matrix: Any) -> Any:
        return scipy.sparse.coo_array((matrix.data, np.asarray(matrix.indices).T), matrix.shape)

    return lambda x: jax.block_until_ready(matrix_at(x)), to_scipy


def with_casadi(problem: str, inputs: Inputs) -> Prepared:
    start, end, weights = inputs["from"].tolist(), inputs["to"].tolist(), inputs["weights"]
    x = casadi.SX.sym("x", inputs["x"].size)
    if problem == "reaction":
        places = np.arange(inputs["x"][0].size).reshape(inputs["x"].shape[1:])

        def roll(w: Any, shift: int, axis: int) -> Any:
            return w[np.roll(places, shift, axis).ravel().tolist()]

        species = brusselator(x[: places.size], x[places.size :], roll)
        matrix = casadi.jacobian(casadi.vertcat(*species), x)
    elif problem == "flows":
        edges = list(range(len(start)))
        signs = [1.0] * len(edges) + [-1.0] * len(edges)
        incidence = casadi.DM.triplet(end + start, edges + edges, signs, x.numel(), len(edges))
        flow = casadi.tanh(x[start] - x[end]) * weights
        matrix = casadi.jacobian(x**3 + casadi.mtimes(incidence, flow), x)
    else:
        points = casadi.reshape(x, 2, -1)
        lengths = casadi.sqrt(casadi.sum1((points[:, start] - points[:, end]) ** 2))
        matrix = casadi.hessian(casadi.sumsqr(lengths.T - weights), x)[0]

    buffer, run = casadi.Function("matrix", [x], [matrix]).buffer()
    values = np.zeros(matrix.nnz())
    buffer.set_res(0, memoryview(values))

    def matrix_at(point: Any) -> Any:
        buffer.set_arg(0, memoryview(point))
        run()
        return values

    def to_scipy(found: Any) -> Any:
        sparsity = matrix.sparsity()
        return scipy.sparse.csc_array((found, sparsity.row(), sparsity.colind()), matrix.shape)

    return matrix_at, to_scipy


def main() -> None:
    peer, problem, file = sys.argv[1:]
    jax.config.update("jax_enable_x64", True)
    prepare, place = (with_asdex, jnp.asarray) if peer == "asdex" else (with_casadi, np.asarray)
    inputs = load_file(file)
    x = inputs["x"].ravel()

    # What a process does only once, such as compiling asdex's own loops, is not counted.
    few = {"from": np.arange(3), "to": np.arange(3) + 1, "weights": np.ones(3)}
    few["x"] = inputs["x"][:, :4, :4] if problem == "reaction" else inputs["x"][:4]
    prepare(problem, few)[0](place(few["x"].ravel()))

    start = time.perf_counter()
    matrix_at, to_scipy = prepare(problem, inputs)
    found = matrix_at(place(x))
    first = time.perf_counter() - start

    expected = scipy.sparse.csr_array((inputs["values"], inputs["col"], inputs["crow"]))
    error = abs(to_scipy(found).tocsr() - expected).max() / abs(expected).max()
    assert error < 1e-10, f"the matrices differ by {error}"

    later: list[float] = []
    while len(later) < RUNS or sum(later) < SECONDS:
        moved = jax.block_until_ready(place(x + 1e-3 * len(later)))
        start = time.perf_counter()
        matrix_at(moved)
        later.append(time.perf_counter() - start)
    print(json.dumps([first, statistics.median(later)]))


if __name__ == "__main__":
    main()
