"""How the time and memory of a first call grow with the length of a program. Each has a new process."""

from __future__ import annotations

import argparse
import multiprocessing
import os
import resource
import time
from typing import Any

import numpy as np

from . import report


def _updates(tnp: Any, n: int) -> Any:
    def f(x: Any) -> Any:
        for i in range(n):
            x = x.at[i + 1].set(x[i] * 0.5 + 1)
        return x

    return f, [tnp.array(np.ones(n + 1))]


def _arguments(tnp: Any, n: int) -> Any:
    return lambda *xs: [x * 2 for x in xs], [tnp.array(np.ones(4)) for _ in range(n)]


def _layers(tnp: Any, n: int) -> Any:
    def f(x: Any, *weights: Any) -> Any:
        for w in weights:
            x = tnp.tanh(x @ w)
        return x

    return f, [tnp.array(np.ones((16, 16), np.float32)) for _ in range(n + 1)]


_PROGRAMS = {"updates": _updates, "arguments": _arguments, "layers": _layers}


def _first_call(name: str, n: int) -> tuple[float, int]:
    """Its CPU time, and the bytes by which it raises the process's peak."""
    import tenzr

    peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    for count in 30, n:
        f, args = _PROGRAMS[name](tenzr.numpy, count)
        start, before = time.process_time(), peak()
        tenzr.block_until_ready(tenzr.jit(f)(*args))
    return time.process_time() - start, peak() - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("steps", type=int, nargs="*", default=[1000, 3000, 10_000, 30_000])
    options = parser.parse_args()
    # Idle threads would add to the CPU time.
    os.environ |= {"TENZR_CACHE_DIR": "", "TENZR_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    report.header("program", "first call", "each step", "KiB each")
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        for name in _PROGRAMS:
            for n in options.steps:
                seconds, grown = min(pool.apply(_first_call, (name, n)) for _ in range(3))
                times = map(report.duration, (seconds, seconds / n))
                report.row(f"{n:,} {name}", *times, f"{grown / n / 1024:.1f}")


if __name__ == "__main__":
    main()
