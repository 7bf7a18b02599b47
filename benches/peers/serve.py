"""Times each way in which the peers do a piece of work, on requests from the Rust benchmark."""

import ctypes
import gc
import json
import os
import statistics
import sys
import time
import warnings
from pathlib import Path
from typing import Any

import kernels
import programs
import safetensors.torch
import sampling
import sweep_ops
import sweep_steps
import torch
import training
from common import Inputs, Prepare, comparable

WAYS = kernels.WAYS | programs.WAYS | sampling.WAYS | training.WAYS
WAYS |= sweep_ops.WAYS | sweep_steps.WAYS
SECONDS = 0.3
RUNS = 3
# A way whose first call and next timed one each take this many times the best median is given up.
HOPELESS = 1.5
# A heap that keeps freed memory takes several calls to reach its size. So many of them go untimed.
WARM_UPS = 8 if "MALLOC_TRIM_THRESHOLD_" in os.environ else 0


def status_bytes(key: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return 1024.0 * next(int(line.split()[1]) for line in lines if line.startswith(key))


def release_memory() -> None:
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)


def reset_peak_memory() -> float:
    release_memory()
    Path("/proc/self/clear_refs").write_text("5")
    return status_bytes("VmRSS:")


def measure(prepare: Prepare, inputs: Inputs, mode: str, best: float) -> dict[str, Any]:
    idle = reset_peak_memory()
    step = prepare(inputs)
    times: list[float] = []
    resident, warm_ups = idle, 0
    while len(times) <= RUNS or sum(times[1:]) < SECONDS:
        if mode == "fresh":
            step = prepare(inputs)
        start = time.perf_counter()
        result = None
        result = step()
        if inputs["expected"].is_cuda:
            torch.cuda.synchronize()
        times.append(time.perf_counter() - start)
        before, resident = resident, status_bytes("VmRSS:")
        if len(times) > 1 and resident > 1.001 * before and warm_ups < WARM_UPS:
            times.pop()
            warm_ups += 1
        elif len(times) > 1 and min(times) > HOPELESS * best:
            break
    peak_bytes = status_bytes("VmHWM:") - idle

    if mode == "training":
        step = prepare(inputs | {"dropout": torch.zeros(())})
        step()
        result = step()
    expected = inputs["expected"].cpu()
    rtol = atol = 0.0
    if expected.is_floating_point():
        # A 16-bit result is only as exact as its last bit.
        last_bit = torch.finfo(expected.dtype).eps
        rtol, atol = max(1e-3, last_bit), max(1e-4, last_bit) * expected.abs().max().item()
    torch.testing.assert_close(comparable(result), expected, rtol=rtol, atol=atol)
    seconds = statistics.median(times[1:])
    return {"first_seconds": times[0], "seconds": seconds, "peak_bytes": peak_bytes}


def main() -> None:
    warnings.simplefilter("ignore")
    device = sys.argv[1]
    # On a GPU, convolutions would otherwise round their operands to 10 bits.
    torch.backends.cudnn.allow_tf32 = False
    print("[]", flush=True)
    for line in sys.stdin:
        request = json.loads(line)
        inputs = safetensors.torch.load(Path(request["file"]).read_bytes())
        inputs = {name: tensor.to(device, copy=True) for name, tensor in inputs.items()}
        timings: list[dict[str, Any]] = []
        for name, prepare in WAYS[request["work"]].items():
            runs_here = device == "cpu" or not name.startswith("SciPy")
            if runs_here and request["way"] in (None, name):
                best = min([request["best"], *(timing["seconds"] for timing in timings)])
                timings.append({"name": name} | measure(prepare, inputs, request["mode"], best))
        del inputs
        release_memory()
        # Idle OpenMP threads spin for up to 200 ms, which must not slow whoever is timed next.
        time.sleep(0.25)
        print(json.dumps(timings), flush=True)


if __name__ == "__main__":
    main()
