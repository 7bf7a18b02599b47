"""Records how PyTorch prints a seeded sample of tensors, in pytorch.jsonl."""

import json
import math
import random
import sys
import warnings
from pathlib import Path

import torch

DTYPES = "bool uint8 int32 int64 float16 bfloat16 float32 float32 float32 float64 float64".split()
LAYOUTS = ["strided"] * 7 + [f"sparse_{name}" for name in "coo coo csr csc bsr bsc".split()]
DENSE_SHAPES = [[], [1], [0], [5], [30], [2, 0], [3, 4], [2, 14], [2, 2, 3], [2000], [40, 40]]
SPARSE_SHAPES = [[2, 4], [4, 2], [2, 0], [2, 16], [2, 4, 2], [2, 1200]]


def numbers(dtype):
    if "float" not in dtype:
        low, high = (0, 255) if dtype in ("bool", "uint8") else (-1200, 99999)
        return [random.choice([0, 1, 7, random.randint(low, high)]) for _ in range(5)]
    scale = random.choice([1, 1, 1, 30, 999, 1e-3, 1e-4, 1e-6, 1e4, 1e8, 3e8, 1e30])
    cycle = [float(f"{random.uniform(-1, 1) * scale:.5g}") for _ in range(random.randint(1, 4))]
    if random.random() < 0.35:
        cycle = [float(round(number)) for number in cycle]
    extras = [0, 0, -0.0, 1, 1000, 1001, 0.5, 2.5, math.inf, -math.inf, math.nan]
    return cycle + random.sample(extras, random.choice([0, 0, 1, 2]))


def record():
    dtype, layout = random.choice(DTYPES), random.choice(LAYOUTS)
    shape = random.choice(DENSE_SHAPES if layout == "strided" else SPARSE_SHAPES)
    cycle = numbers(dtype)
    x = torch.tensor(cycle, dtype=torch.float64).repeat(math.prod(shape) // len(cycle) + 1)
    x = x[: math.prod(shape)].reshape(shape).to(getattr(torch, dtype))
    dense_dim = 0 if layout == "strided" else len(shape) - 2
    if layout != "strided":
        blocksize = (2, 2) if "_b" in layout else None
        x = x.to_sparse(layout=getattr(torch, layout), blocksize=blocksize, dense_dim=dense_dim)
    grad = random.choice([0, 0, 1, 2]) if "float" in dtype else 0
    x.requires_grad_(grad > 0)
    options = [4, 1000, 3, 80, None]
    if random.random() < 0.5:
        choices = [[0, 2, 4, 7], [5, 1000], [0, 1, 2, 3], [20, 61, 120], [None, None, True, False]]
        options = [random.choice(choice) for choice in choices]
    torch.set_printoptions(*options[:4], sci_mode=options[4])
    return {
        "cycle": " ".join(map(str, cycle)),
        "shape": shape,
        "dtype": dtype,
        "layout": layout,
        "dense_dim": dense_dim,
        "grad": grad,
        "options": options,
        "text": str(x * 1 if grad == 2 else x),
    }


def main():
    warnings.simplefilter("ignore")
    random.seed(0)
    wanted = int(sys.argv[1]) if len(sys.argv) > 1 else 300
    cases = []
    while len(cases) < wanted:
        case = record()
        if len(case["text"]) < 1200:
            cases.append(json.dumps(case, separators=",:") + "\n")
    Path(__file__).with_name("pytorch.jsonl").write_text("".join(cases))


if __name__ == "__main__":
    main()
