"""Times JAX's StableHLO for each workload through `tenzr.compile`, beside tenzr's own trace of it."""

from __future__ import annotations

import argparse
import os
import re
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from . import libraries, report
from .worker import median_time
from .workloads import WORKLOADS, Inputs

_ROUNDS = 3


def _calls(name: str, large: bool) -> list[Callable[[], Any]]:
    """A call of our own trace, and one of JAX's module."""
    import jax

    import tenzr

    workload, ours, theirs = WORKLOADS[name], libraries.load("tenzr"), libraries.load("jax")
    with theirs.wide(workload.wide):
        f, args = workload.build(theirs, Inputs(name, large, 0))
        kernel = tenzr.compile(jax.jit(f, keep_unused=True).lower(*args).as_text())
    leaves = [ours.array(leaf) for leaf in jax.tree.leaves(args)]
    f, args = workload.build(ours, Inputs(name, large, 0))
    own, args = tenzr.jit(f), libraries.tree_map(ours.array, args)
    return [lambda: ours.wait(own(*args)), lambda: ours.wait(kernel(*leaves))]


def _agree(name: str, results: list[Any]) -> bool:
    import tenzr

    pairs = zip(*(map(np.asarray, tenzr.tree.leaves(result)) for result in results), strict=True)
    return all(abs(a - 1.0 * b).max() <= WORKLOADS[name].tolerance * abs(1.0 * a).max() for a, b in pairs)


def main() -> None:
    """Both run in one process, in turns. JAX only lowers."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only workloads or families that match")
    parser.add_argument("--small", action="store_true", help="take the small size, not the large")
    parser.add_argument("--seconds", type=float, default=0.07, help="the length of one turn")
    parser.add_argument("--cpu-time", action="store_true", help="count CPU time, for a busy machine")
    options = parser.parse_args()
    os.environ |= {"JAX_PLATFORMS": "cpu", "TENZR_CACHE_DIR": ""}
    clock = time.process_time if options.cpu_time else time.perf_counter
    ratios, wrong = [], []
    report.header("workload", "own trace", "JAX's module", "relative speed")
    for name, workload in WORKLOADS.items():
        if re.search(options.pattern, f"{name} {workload.family}"):
            calls = _calls(name, not options.small)
            wrong += [name] * (not _agree(name, [call() for call in calls]))
            rounds = [[median_time(c, tuple, options.seconds, clock) for c in calls] for _ in range(_ROUNDS)]
            own, foreign = np.min(rounds, 0)
            ratios.append(own / foreign)
            report.row(name, report.duration(own), report.duration(foreign), f"{ratios[-1]:.2f}")
    for label, summary in [("geometric mean", statistics.geometric_mean), ("worst", min)] * bool(ratios):
        report.row(label, "", "", f"{summary(ratios):.2f}")
    if wrong:
        sys.exit(f"the results differ: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
