"""Times SciPy's `splu` and two solves on the system of `solve.rs`."""

import argparse
import statistics
import time
from typing import Any

import numpy as np
import scipy.sparse as sp  # type: ignore[import-untyped]
from scipy.sparse.linalg import splu  # type: ignore[import-untyped]

# The defaults, and what SuperLU's guide advises for a symmetric matrix.
SETTINGS: dict[str, dict[str, Any]] = {
    "splu": {},
    "splu, symmetric mode": {
        "permc_spec": "MMD_AT_PLUS_A",
        "diag_pivot_thresh": 0.001,
        "options": {"SymmetricMode": True},
    },
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", type=int, default=500)
    parser.add_argument("--runs", type=int, default=5)
    args = parser.parse_args()

    line = sp.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(args.side, args.side))
    a = sp.kronsum(line, line, format="csc")
    ones = np.ones(a.shape[0])
    for name, settings in SETTINGS.items():
        seconds = []
        for _ in range(args.runs + 1):
            start = time.perf_counter()
            lu = splu(a, **settings)
            x, y = lu.solve(ones), lu.solve(ones, trans="T")
            seconds.append(time.perf_counter() - start)
        rows, columns = a.nonzero()
        print(
            f"{name}: median {statistics.median(seconds[1:]):.3f} s, first {seconds[0]:.3f} s, "
            f"sum x {x.sum():.8e}, sum grad {-(y[rows] * x[columns]).sum():.8e}"
        )


if __name__ == "__main__":
    main()
