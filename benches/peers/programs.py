"""The programs of programs.rs, run eagerly and compiled."""

from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from common import Inputs, Prepare, Step
from torch import Tensor

Program = Callable[[Inputs], Tensor]
HEADS = 4


def at(on: Inputs, name: str, end: str) -> Tensor:
    return on[name].index_select(0, on[end])


def zeros(on: Inputs, messages: Tensor) -> Tensor:
    return messages.new_zeros(on["x"].shape[0], *messages.shape[1:])


def summed(on: Inputs, messages: Tensor) -> Tensor:
    return zeros(on, messages).index_add_(0, on["targets"], messages)


def largest(on: Inputs, messages: Tensor) -> Tensor:
    index = on["targets"].unsqueeze(1).expand_as(messages)
    return zeros(on, messages).scatter_reduce_(0, index, messages, "amax", include_self=False)


def weighted(on: Inputs) -> Tensor:
    return summed(on, at(on, "x", "sources") * on["weight"].unsqueeze(1))


def gated(on: Inputs) -> Tensor:
    gate = (at(on, "key", "targets") + at(on, "query", "sources")).sigmoid()
    return summed(on, gate * at(on, "x", "sources"))


def attention(on: Inputs) -> Tensor:
    values = at(on, "x", "sources").unflatten(1, (HEADS, -1))
    keys = at(on, "key", "targets").unflatten(1, (HEADS, -1))
    scores = (F.leaky_relu(values + keys, 0.2) * on["vector"].view(HEADS, -1)).sum(-1)
    powers = (scores - largest(on, scores.detach()).index_select(0, on["targets"])).exp()
    shares = powers / summed(on, powers).index_select(0, on["targets"])
    return summed(on, values * shares.unsqueeze(-1))


def maximum(on: Inputs) -> Tensor:
    source = at(on, "x", "sources")
    return largest(on, (source - at(on, "key", "targets")) * source)


def radial(on: Inputs) -> Tensor:
    offset = at(on, "position", "sources") - at(on, "position", "targets")
    distance = (offset.square().sum(1, keepdim=True) + 1e-6).sqrt()
    return summed(on, ((distance - on["vector"]).square() * -0.5).exp() * at(on, "x", "sources"))


def link(on: Inputs) -> Tensor:
    return (at(on, "x", "sources") * on["vector"] * at(on, "x", "targets")).sum(1)


def norm_and_gelu(on: Inputs) -> Tensor:
    h = on["x"] * (on["x"].square().mean(-1, keepdim=True) + 1e-6).rsqrt() * on["vector"]
    inner = (h.square() * h * 0.044715 + h) * 0.7978845608
    return h * 0.5 * (inner.tanh() + 1)


def differentiate(program: Program, compiles: bool, inputs: Inputs) -> Step:
    on = {name: tensor.detach() for name, tensor in inputs.items() if name != "expected"}
    leaves = [tensor.requires_grad_() for tensor in on.values() if tensor.is_floating_point()]

    def loss(on: Inputs) -> Tensor:
        return program(on).square().sum()

    if compiles:
        # Else one function with many programs reaches the limit of recompiles, and runs eagerly.
        torch.compiler.reset()
    run = torch.compile(loss, fullgraph=True, dynamic=False) if compiles else loss

    def step() -> Tensor | None:
        for leaf in leaves:
            leaf.grad = None
        run(on).backward()
        return on["x"].grad

    return step


WAYS: dict[str, dict[str, Prepare]] = {
    program.__name__: {
        "PyTorch eager": partial(differentiate, program, False),
        "torch.compile": partial(differentiate, program, True),
    }
    for program in (weighted, gated, attention, maximum, radial, link, norm_and_gelu)
}
