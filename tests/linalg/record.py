"""Records SciPy's relative residuals in `residuals.tsv`: `python record.py DATA_FOLDER`."""

import sys
from pathlib import Path

import numpy as np
import scipy.io
from scipy.sparse.linalg import splu

with open(Path(__file__).with_name("residuals.tsv"), "w") as out:
    for name in ["bcsstk28", "bodyy6", "bayer10", "adder_dcop_05"]:
        a = scipy.io.mmread(Path(sys.argv[1], "matrices", f"{name}.mtx.gz")).tocsc()
        ones = np.ones(a.shape[0])
        for side, b in [("ones", ones), ("row sums", a @ ones)]:
            residual = np.linalg.norm(b - a @ splu(a).solve(b)) / np.linalg.norm(b)
            print(name, side, f"{residual:.2e}", sep="\t", file=out)
