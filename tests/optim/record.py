"""Records 20 steps of each optimizer, and the schedules, from PyTorch into recorded.json."""

import json
from functools import partial
from pathlib import Path

import torch
from torch import optim
from torch.optim import lr_scheduler as schedules

START = [[0.5, -1.0], [2.0, 0.25], [-0.75, 1.5], [1.0, -2.0]]
STEPS = 20

DENSE = {
    "sgd": optim.SGD,
    "sgd momentum": partial(optim.SGD, momentum=0.9, dampening=0.2, weight_decay=0.1),
    "sgd nesterov": partial(optim.SGD, momentum=0.8, nesterov=True),
    "adam": optim.Adam,
    "adam tuned": partial(optim.Adam, betas=(0.8, 0.9), eps=1e-3, weight_decay=0.1),
    "adamw": optim.AdamW,
    "amsgrad": partial(optim.AdamW, betas=(0.8, 0.7), amsgrad=True),
    "adagrad": optim.Adagrad,
    "adagrad tuned": partial(optim.Adagrad, lr_decay=0.1, eps=1e-3, weight_decay=0.1),
}
ROW_SPARSE = {"sgd": optim.SGD, "adam": optim.SparseAdam, "adagrad": optim.Adagrad}


def train(make, row_sparse):
    weight = torch.tensor(START, dtype=torch.float64, requires_grad=True)
    optimizer = make([weight], lr=0.1)
    for step in range(STEPS):
        rows = torch.tensor([step % 3, 0, step % 2])
        x = torch.embedding(weight, rows, sparse=True) if row_sparse else weight
        optimizer.zero_grad()
        (x + step).sin().sum().backward()
        optimizer.step()
    return weight.flatten().tolist()


def rates(make):
    optimizer = optim.SGD([torch.zeros(1, requires_grad=True)], lr=0.1)
    schedule, seen = make(optimizer), []
    for _ in range(9):
        seen.append(optimizer.param_groups[0]["lr"])
        optimizer.step()
        schedule.step()
    return seen


def warm_cosine(optimizer):
    parts = [schedules.LinearLR(optimizer, 0.25, total_iters=3)]
    parts.append(schedules.CosineAnnealingLR(optimizer, 5))
    return schedules.SequentialLR(optimizer, parts, [3])


recorded = {name: train(make, False) for name, make in DENSE.items()}
recorded |= {f"{name} rows": train(make, True) for name, make in ROW_SPARSE.items()}
recorded["step"] = rates(lambda optimizer: schedules.StepLR(optimizer, 3, 0.5))
recorded["cosine"] = rates(lambda optimizer: schedules.CosineAnnealingLR(optimizer, 8, 0.01))
recorded["warm cosine"] = rates(warm_cosine)
lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(row)}" for name, row in recorded.items())
Path(__file__).with_name("recorded.json").write_text(f"{{\n{lines}\n}}\n")
