"""Records PyTorch's values, gradients and node names for the ops of table.rs, in pytorch.jsonl.

Each op runs on a dense batch, and on a matrix in each sparse layout that PyTorch has it for.
"""

import json
import math
import warnings
from pathlib import Path

import torch
import torch.nn.functional as F

LAYOUTS = {
    "sparse_coo": lambda x: x.to_sparse(),
    "sparse_csr": lambda x: x.to_sparse_csr(),
    "sparse_csc": lambda x: x.to_sparse_csc(),
    "sparse_bsr": lambda x: x.to_sparse_bsr((2, 2)),
    "sparse_bsc": lambda x: x.to_sparse_bsc((2, 2)),
}


class Operands:
    """The counterpart of `Operands` in samples.rs."""

    def __init__(self, a, b, d):
        self.a, self.b, self.d = a, b, d
        self.row, self.col = d.dim() - 2, d.dim() - 1

    def slices(self, dim, count):
        return self.d.narrow(dim, 0, min(count, self.d.size(dim)))

    def right(self):
        return self.slices(-2, 3).mT

    def index(self, count, size):
        return (torch.arange(count) ** 2 + 3) % size

    def scattered(self):
        shape = [min(size, 3) for size in self.d.shape]
        return ((torch.arange(3) + torch.arange(3)[:, None]) % 2).expand(shape)


def matrix(x):
    return x if x.dim() == 2 else x[0]


OPS = {
    "add": lambda t: t.a + t.b,
    "add_itself": lambda t: t.a + t.a,
    "add_dense": lambda t: t.d + t.a,
    "sub": lambda t: t.a - t.b,
    "sub_dense": lambda t: t.a - t.d,
    "mul": lambda t: t.a * t.b,
    "mul_number": lambda t: t.a * 3,
    "mul_dense": lambda t: t.a * t.d,
    "mul_row": lambda t: t.slices(t.row, 1) * t.a,
    "div_number": lambda t: t.a / 4,
    "div_dense": lambda t: t.a / (t.slices(t.col, 1).abs() + 1),
    "remainder": lambda t: t.a % 0.37,
    "pow": lambda t: t.a**3,
    "maximum": lambda t: torch.maximum(t.a, t.b),
    "minimum": lambda t: torch.minimum(t.a, t.b),
    "clamp": lambda t: t.a.clamp(-0.31, 0.52),
    "clamp_min": lambda t: t.a.clamp_min(-0.31),
    "clamp_max": lambda t: t.a.clamp_max(0.52),
    "masked_fill": lambda t: t.a.masked_fill(t.slices(t.row, 1) > 0, 0),
    "gt": lambda t: t.a > 0.5,
    "lt": lambda t: t.a < t.b,
    "sqrt": lambda t: t.a.abs().sqrt(),
    "leaky_relu": lambda t: F.leaky_relu(t.a, 0.2),
    "elu": lambda t: F.elu(t.a, 1.5),
    "to_dtype": lambda t: (t.a * 4).int(),
    "sum": lambda t: t.a.sum(t.col),
    "sum_first": lambda t: t.a.sum(0, keepdim=True),
    "sum_all": lambda t: t.a.sum(),
    "mean": lambda t: t.a.mean(t.row),
    "mean_all": lambda t: t.a.mean(),
    "var": lambda t: t.a.var([0, -1]),
    "std": lambda t: t.a.std(t.col, keepdim=True),
    "amax": lambda t: t.a.amax(t.col),
    "amin_all": lambda t: t.a.amin(),
    "norm": lambda t: torch.linalg.vector_norm(t.a, 2, t.col),
    "norm_1": lambda t: torch.linalg.vector_norm(t.a, 1),
    "norm_3": lambda t: torch.linalg.vector_norm(t.a, 3, 0, keepdim=True),
    "norm_inf": lambda t: torch.linalg.vector_norm(t.a, math.inf, -1),
    "normalize": lambda t: F.normalize(t.a, 2, t.col),
    "matmul": lambda t: t.a @ t.right(),
    "matmul_from_left": lambda t: t.slices(-1, 3).mT @ t.a,
    "matmul_vector": lambda t: t.a @ matrix(t.d)[0],
    "matmul_from_vector": lambda t: matrix(t.d.mT)[0] @ t.a,
    "matmul_shared": lambda t: t.a @ matrix(t.right()),
    "matmul_sparse": lambda t: t.a @ t.b.transpose(-1, -2),
    "matmul_sparse_broadcast": lambda t: matrix(t.a) @ t.b.transpose(-1, -2),
    "addmm": lambda t: torch.addmm(matrix(t.right())[0], t.a, t.right()),
    "t": lambda t: matrix(t.a).t(),
    "transpose": lambda t: t.a.transpose(t.row, t.col),
    "permute": lambda t: t.a.permute(*range(1, t.a.dim()), 0),
    "reshape": lambda t: t.a.reshape(-1, t.a.size(-1) * 2),
    "flatten": lambda t: t.a.flatten(t.row, t.col),
    "unsqueeze": lambda t: t.a.unsqueeze(0),
    "squeeze": lambda t: t.a.unsqueeze(0).squeeze(0),
    "expand": lambda t: t.a.expand(2, *t.a.shape),
    "repeat": lambda t: t.a.repeat(*[1] * (t.a.dim() - 1), 2),
    "flip": lambda t: t.a.flip(0, -1),
    "roll": lambda t: t.a.roll(-1, t.col),
    "select": lambda t: t.a.select(t.row, 0),
    "narrow": lambda t: t.a.narrow(t.row, -2, 2),
    "split": lambda t: t.a.split(2, t.row)[1],
    "subscript": lambda t: t.a[1:, t.index(3, t.a.size(1))],
    "index_select": lambda t: t.a.index_select(t.row, t.index(5, t.a.size(t.row))),
    "cat": lambda t: torch.cat([t.a, t.b, t.a]),
    "stack_last": lambda t: torch.stack([t.a, t.b], -1),
    "tril": lambda t: t.a.tril(),
    "triu": lambda t: t.a.triu(1),
    "diagonal": lambda t: t.a.diagonal(1),
    "diagonal_with": lambda t: t.a.diagonal(-1, -2, -1),
    "add_number": lambda t: t.a + 2,
    "number_minus": lambda t: 2 - t.a,
    "atan2_tensor": lambda t: t.a.atan2(t.d),
    "floor_divide_tensor": lambda t: t.a.div(t.d, rounding_mode="floor"),
    "prod": lambda t: t.a.prod(t.col),
    "median": lambda t: t.a.median(t.row).values,
    "median_all": lambda t: t.a.median(),
    "searchsorted": lambda t: torch.searchsorted(t.d.sort(-1).values, t.a),
    "cross": lambda t: t.a.narrow(t.row, 0, 3).cross(t.b.narrow(t.row, 1, 3), t.row),
    "einsum_product": lambda t: torch.einsum("...ij,...jk->...ik", t.a, t.right()),
    "number_over": lambda t: 2 / t.a,
    "pow_tensor": lambda t: t.a.abs() ** t.d,
    "remainder_tensor": lambda t: t.a % t.d,
    "where_dense": lambda t: torch.where(t.d > 0.4, t.a, t.slices(0, 1)),
    "softmax": lambda t: t.a.softmax(0),
    "log_softmax": lambda t: t.a.log_softmax(-1),
    "logsumexp": lambda t: t.a.logsumexp(t.col),
    "cumsum": lambda t: t.a.cumsum(t.row),
    "argmax": lambda t: t.a.argmax(0),
    "argmin": lambda t: t.a.argmin(-1),
    "argmax_keepdim": lambda t: (-t.a.abs()).argmax(t.col, keepdim=True),
    "argmin_all": lambda t: t.a.abs().argmin(),
    "sort": lambda t: t.a.sort(0).values,
    "topk": lambda t: t.a.topk(2, t.col).values,
    "contiguous": lambda t: t.a.transpose(0, 1).contiguous(),
    "pad_ones": lambda t: F.pad(t.a, [1, -1, 0, 2], value=1),
    "cdist": lambda t: torch.cdist(t.a, t.d),
    "gather": lambda t: t.a.gather(t.col, t.scattered()),
    "scatter": lambda t: t.a.scatter(t.col, t.scattered()[..., :2], t.d[:, :3, :2]),
    "scatter_add": lambda t: t.a.scatter_add(t.col, t.scattered(), t.d[:, :3, :3]),
    "scatter_mean": lambda t: t.a.scatter_reduce(
        t.col, t.scattered(), t.d[:, :3, :3], "mean", include_self=False
    ),
    "scatter_max": lambda t: t.a.scatter_reduce(t.col, t.scattered(), t.d[:, :3, :3], "amax"),
    "index_add": lambda t: t.a.index_add(t.col, t.index(3, 3), t.slices(t.col, 3)),
    "index_put": lambda t: t.a.index_put((t.index(2, 2),), t.slices(0, 2)),
}
for name in "square neg abs sign expm1 log1p sin tan asin atan sinh tanh asinh atanh erf".split():
    OPS[name] = lambda t, name=name: getattr(t.a, name)()
for name in "relu exp reciprocal cos acos cosh sigmoid nonzero".split():
    OPS[name] = lambda t, name=name: getattr(t.a, name)()
for name in "floor ceil round trunc frac".split():
    OPS[name] = lambda t, name=name: getattr(t.a * 3, name)()
for name in "log log2 log10 rsqrt".split():
    OPS[name] = lambda t, name=name: getattr(t.a.abs(), name)()
for name in "silu gelu softplus logsigmoid".split():
    OPS[name] = lambda t, name=name: getattr(F, name)(t.a)

SPARSE_OPS = {
    "to_dense": lambda t: t.a.to_dense(),
    "to_coo": lambda t: t.a.to_sparse(),
    "to_csr": lambda t: t.a.to_sparse_csr(),
    "to_csc": lambda t: t.a.to_sparse_csc(),
    "sparse_mask": lambda t: t.d.sparse_mask(t.a.detach()),
    "sparse_softmax": lambda t: torch.sparse.softmax(t.a, 1),
    "sparse_log_softmax": lambda t: torch.sparse.log_softmax(t.a, 0),
    "sparse_reduce_sum": lambda t: torch.sparse.sum(t.a, 0),
    "sparse_mm_sum": lambda t: torch.sparse.mm(t.a, t.right(), "sum"),
    "sparse_mm_mean": lambda t: torch.sparse.mm(t.a, t.right(), "mean"),
    "sparse_mm_max": lambda t: torch.sparse.mm(t.a, t.right(), "amax"),
    "sparse_mm_min": lambda t: torch.sparse.mm(t.a, t.right(), "amin"),
    "sparse_sampled_addmm": lambda t: torch.sparse.sampled_addmm(
        t.a, t.slices(1, 3), t.slices(0, 3), beta=2, alpha=3
    ),
}


def listed(x):
    return [float(f"{value:.9g}") for value in x.detach().to_dense().flatten().tolist()]


def run(name, op, layout, inputs, with_gradients):
    convert = LAYOUTS.get(layout, torch.clone)
    leaves = [convert(inputs[0]), convert(inputs[1]), inputs[2].clone()]
    result = op(Operands(*[leaf.requires_grad_() for leaf in leaves]))
    node = result.grad_fn and result.grad_fn.name().split("::")[-1]
    case = {"op": name, "layout": layout, "node": node, "shape": list(result.shape)}
    case["values"] = listed(result)
    if with_gradients and node:
        weights = torch.arange(1.0, result.numel() + 1).sin().reshape(result.shape)
        loss = (result.to_dense() * weights).sum()
        gradients = torch.autograd.grad(loss, leaves, allow_unused=True)
        case["gradients"] = [None if g is None else listed(g) for g in gradients]
    return case


def main():
    warnings.simplefilter("ignore")
    torch.set_default_dtype(torch.float64)
    torch.manual_seed(0)
    sizes = (torch.randperm(800)[:96] + 100.5) / 1000
    dense = (sizes * (torch.randint(3, [96]).clamp_max(1) * 2 - 1)).reshape(3, 2, 4, 4)
    blocks = torch.tensor([[[1, 0], [1, 1]], [[1, 1], [0, 1]], [[1, 1], [1, 1]]])
    sparse = dense[:, 0] * blocks.repeat_interleave(2, 1).repeat_interleave(2, 2)

    lines = [{"dense": listed(dense), "sparse": listed(sparse)}]
    for name, op in (OPS | SPARSE_OPS).items():
        if name in OPS and name != "addmm":
            lines.append(run(name, op, "strided", dense, True))
        for layout in LAYOUTS:
            try:
                lines.append(run(name, op, layout, sparse, name.startswith("sparse_")))
            except (RuntimeError, IndexError, ValueError):
                continue  # PyTorch lacks the op or its backward on this layout.
    text = "".join(json.dumps(line, separators=",:") + "\n" for line in lines)
    Path(__file__).with_name("pytorch.jsonl").write_text(text)


if __name__ == "__main__":
    main()
