"""Records what SciPy and NumPy write and read: `python record.py DATA_FOLDER`.

`fixtures/` gets small files as those libraries save them, and `summaries.tsv` the summary of each
file of the reference data.
"""

import argparse
import collections
import io
import sys
import zipfile
from pathlib import Path

import numpy as np
import safetensors.torch
import scipy.io
import scipy.sparse as sp
import torch

HERE = Path(__file__).parent
MATRIX = np.array([[1, 2, 0, 0], [0, 3, 0, 0], [0, 0, 0, 4], [5, 0, 0, 0]], dtype="f4")


def record_fixtures(folder):
    for name in ["coo", "csr", "csc", "dia"]:
        sp.save_npz(folder / f"{name}.npz", sp.coo_array(MATRIX).asformat(name))
    sp.save_npz(folder / "bsr.npz", sp.bsr_matrix(MATRIX, blocksize=(2, 1)))
    sp.save_npz(folder / "coo_3d.npz", sp.coo_array(MATRIX.reshape(2, 2, 4)))
    sp.save_npz(folder / "csr_1d.npz", sp.csr_array(MATRIX.ravel()))

    diagonals = ([[1, 2, 3, 4], [5, 0, 7, 8], [9, 9, 9, 9]], [1, -1, 6])
    sp.save_npz(folder / "dia_padded.npz", sp.dia_array(diagonals, shape=(2, 3)))

    # The same matrix from unsorted and repeated indices.
    parts = ([2, 1, 1, 2, 4, 5], [1, 0, 1, 1, 3, 0], [0, 2, 4, 5, 6])
    sp.save_npz(folder / "csr_unsorted.npz", sp.csr_array(parts, shape=(4, 4)))
    parts = ([5, 1, 3, 1, 1, 4], [3, 0, 1, 0, 0, 2], [0, 2, 5, 5, 6])
    sp.save_npz(folder / "csc_unsorted.npz", sp.csc_array(parts, shape=(4, 4)))
    blocks = np.array([[2, 1], [1, 0], [0, 2], [4, 0], [0, 5]]).reshape(5, 2, 1)
    parts = (blocks, [1, 0, 1, 3, 0], [0, 3, 5])
    sp.save_npz(folder / "bsr_unsorted.npz", sp.bsr_array(parts, shape=(4, 4)))

    codes = [
        "i1",
        "u1",
        "i2",
        "u2",
        "i4",
        "u4",
        "i8",
        "u8",
        "f2",
        "f4",
        "f8",
        ">f8",
        ">i2",
    ]
    arrays = {code: MATRIX.astype(code) for code in codes}
    np.savez_compressed(folder / "dtypes.npz", fortran=np.asfortranarray(MATRIX), **arrays)
    np.savez_compressed(folder / "text.npz", names=["a", "b"], x=MATRIX)
    np.save(folder / "complex.npy", MATRIX.astype("c8"))

    csr = sp.csr_array(MATRIX)
    graph = {f"adj_{part}": getattr(csr, part) for part in ["indptr", "indices", "data", "shape"]}
    np.savez_compressed(
        folder / "graph.npz",
        attr_matrix=MATRIX[:, :2],
        labels=np.array([0, 1, -1, 1], dtype="i1"),
        idx_train=[0, 3],
        class_names=np.array(["a", None], dtype=object),
        **graph,
    )

    matrix = torch.tensor(MATRIX)
    state = {
        "fc.weight": matrix.bfloat16(),
        "mask": matrix > 2,
        "steps": torch.tensor(7),
    }
    safetensors.torch.save_file(state, folder / "torch.safetensors", {"format": "pt"})


def record_pytorch_fixtures(folder):
    matrix = torch.tensor(MATRIX)
    names = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64"
    dtypes = {name: matrix.to(getattr(torch, name)) for name in names.split()}
    unsigned = {f"uint{bits}": matrix.to(getattr(torch, f"uint{bits}")) for bits in [16, 32, 64]}
    base, noted = torch.arange(12.0), matrix.clone()
    noted.note = "an attribute"
    views = {
        "tail": base[9:],
        "transposed": base[:6].view(2, 3).t(),
        "stepped": base.view(3, 4)[1:, 1::2],
        "windows": base[:4].unfold(0, 2, 1),
        "expanded": base[4:6].view(2, 1).expand(2, 2),
        "negated": base[1:3]._neg_view(),
        "scalar": base[7],
        "empty": base[12:].view(0, 3),
    }
    layouts = {
        "coo": matrix.to_sparse(),
        "csr": torch.nn.Parameter(matrix.to_sparse_csr()),
        "csc": matrix.to_sparse_csc(),
        "bsr": matrix.to_sparse_bsr((2, 1)),
        "bsc": matrix.to_sparse_bsc((1, 2)),
    }
    others = {
        "repeats": torch.sparse_coo_tensor([[1, 0, 1]], [1.0, 2.0, 3.0], (2,)),
        "hybrid": matrix.to_sparse(1),
        "batched": torch.stack([matrix, 2 * matrix]).to_sparse_csr(),
        "noted": noted,
    }
    parts = {"dtypes": dtypes | unsigned, "views": views, "layouts": layouts, "others": others}
    torch.save(parts, folder / "tensors.pt")
    torch.save(matrix.to_sparse_csr(), folder / "one.pt", pickle_protocol=4)

    # Its CSR product leaves columns unsorted, and its constructors don't check them.
    values = torch.arange(1.0, 9.0).view(4, 2)
    arrays = torch.tensor([0, 2, 4]).int(), torch.tensor([1, 0, 1, 1]).int()
    swap, full = torch.tensor([[0.0, 1.0], [1.0, 0.0]]), torch.tensor([[1.0, 1.0], [0.0, 2.0]])
    unsorted = {
        "product": full.to_sparse_csr() @ swap.to_sparse_csr(),
        "hybrid": torch.sparse_csc_tensor(*arrays, values, (2, 2, 2)),
        "blocks": torch.sparse_bsr_tensor(*arrays, values.view(4, 1, 2), (2, 4)),
        "bytes": [b"", bytearray(b"a")],
    }
    assert unsorted["product"].col_indices().tolist() == [1, 0, 0]
    torch.save(unsorted, folder / "unsorted.pt")

    model = torch.nn.Linear(2, 1)
    model.load_state_dict({"weight": torch.tensor([[1.0, 2.0]]), "bias": torch.tensor([3.0])})
    shared = collections.defaultdict(list, {("a", "to", "b"): [base[:1], None]})
    run = {
        "model": model.state_dict(),
        "optimizer": {"state": {0: {"step": 7}}, "lr": 0.25, "betas": (0.5, 2), "name": "Adam"},
        "seen": -(2**40),
        "device": torch.device("cpu"),
        "first": shared,
        "again": shared,
        "coo": matrix.to_sparse(),
    }
    torch.save(run, folder / "run.pt")
    torch.save(run, folder / "run_old.pth", _use_new_zipfile_serialization=False)
    refused = {
        "model": model.state_dict(),
        "args": argparse.Namespace(lr=0.1),
        "whole": model,
        "complex": matrix.to(torch.complex64),
        "eight": matrix.to(torch.float8_e4m3fn),
        "quantised": torch.quantize_per_tensor(matrix, 0.1, 0, torch.qint8),
        "overlapping": torch.zeros(400, dtype=torch.uint8).as_strided([100] * 4, [1] * 4),
        "outside": torch.sparse_coo_tensor([[5]], [1.0], (2,)),
    }
    torch.save(refused, folder / "refused.pt")


def summary(matrix):
    """The shape, and a sum that changes when any value moves or changes."""
    entries = sp.coo_array(matrix)
    weights = sum(
        (coords.astype("i8") + 1) * 7919**dim for dim, coords in enumerate(entries.coords)
    )
    terms = entries.data.astype("f8") * (weights % 1009 + 1)
    return (
        "x".join(map(str, matrix.shape)),
        repr(float(terms.sum())),
        f"{abs(terms).sum():.3e}",
    )


def read_matrix_market(path):
    lines = path.read_bytes().splitlines() if path.suffix == ".mtx" else [b""]
    if b"vector" not in lines[0]:
        # SciPy knows no line that ends in a lone carriage return.
        return scipy.io.mmread(io.BytesIO(b"\n".join(lines) + b"\n") if lines[0] else path)
    # SciPy reads no vectors, so it gets each as a matrix of one column.
    is_sparse = b"coordinate" in lines[0]
    body = [line.split() for line in lines[1:]]
    body = [[w[0], b"1", *w[1:]] if is_sparse or i == 0 else w for i, w in enumerate(body)]
    text = b"\n".join([lines[0].replace(b"vector", b"matrix"), *map(b" ".join, body), b""])
    return sp.coo_array(scipy.io.mmread(io.BytesIO(text))).toarray()[:, 0]


def read(path):
    """Each tensor in the file, under the name of its part."""
    if ".mtx" in path.suffixes:
        return {"matrix": read_matrix_market(path)}
    if not zipfile.is_zipfile(path):
        ids, edges = np.unique(np.loadtxt(path, dtype="i8"), return_inverse=True)
        source, target = edges.reshape(-1, 2).T
        edges = sp.coo_array((np.ones(len(source)), (target, source)), shape=[len(ids)] * 2)
        return {"edges": edges, "ids": ids}
    arrays = np.load(path)
    if "format" in arrays:
        return {"matrix": sp.load_npz(path)}
    parts = {name: arrays[name] for name in arrays if name.startswith(("labels", "idx_"))}
    for name in ["adj", "attr"]:
        csr = tuple(arrays[f"{name}_{part}"] for part in ["data", "indices", "indptr"])
        parts[name] = sp.csr_array(csr, shape=arrays[f"{name}_shape"])
    return parts


def summaries(data):
    folders = ["matrix-market", "matrices", "graphs", "gowalla"]
    for path in sorted(path for folder in folders for path in (data / folder).rglob("*.*")):
        name = str(path.relative_to(data))
        if path.suffix == ".txt":
            continue
        try:
            parts = read(path)
        except (ValueError, OverflowError):
            yield name, "refused", ": line"
            continue
        for part, matrix in parts.items():
            if path.suffix == ".bz2":
                yield name, "refused", "extension"
            elif matrix.dtype.kind == "c":
                yield name, "refused", "complex"
            elif not np.isfinite(sp.coo_array(matrix).data).all():
                yield name, "refused", "too large"
            else:
                yield name, part, *summary(matrix)


if __name__ == "__main__":
    record_fixtures(HERE / "fixtures")
    record_pytorch_fixtures(HERE / "fixtures")
    rows = summaries(Path(sys.argv[1]))
    (HERE / "summaries.tsv").write_text("".join("\t".join(row) + "\n" for row in rows))
