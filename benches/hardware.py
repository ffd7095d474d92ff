"""What this machine can do at most: its memory's bandwidth, and its cores' float32 multiply-adds.

python -m benches.hardware
"""

from __future__ import annotations

import ctypes
import functools
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

CORES = len(os.sched_getaffinity(0))
_BYTES, _TURNS, _STREAMS = 1 << 29, 1 << 22, (1, 2, 4, 8)


@functools.cache
def _loops() -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder) / "hardware.so"
        source = Path(__file__).with_suffix(".c")
        subprocess.run(["cc", "-O3", "-march=native", "-shared", "-fPIC", source, "-o", library], check=True)
        return ctypes.CDLL(str(library))


def _best(work: Callable[[int], int], repeats: int) -> float:
    """The highest rate at which all cores together do the units that `work` counts."""
    rates = []
    with ThreadPoolExecutor(CORES) as threads:
        for _ in range(repeats):
            start = time.perf_counter()
            done = sum(threads.map(work, range(CORES)))
            rates.append(done / (time.perf_counter() - start))
    return max(rates)


def bandwidth() -> float:
    """The bytes a second at which all cores read a large array, in the best number of streams."""
    parts, read = np.array_split(np.ones(_BYTES, np.uint8), CORES), _loops().read_all

    def rate(streams: int) -> float:
        return _best(lambda core: read(parts[core].ctypes, parts[core].size, streams), 3)

    return max(map(rate, _STREAMS))


def peak() -> float:
    """The floating-point operations a second of all cores, on registers alone."""
    multiply_add = _loops().multiply_add
    return _best(lambda _: _TURNS * multiply_add(_TURNS), 8)


if __name__ == "__main__":
    print(f"{CORES} cores: {bandwidth() / 1e9:.1f} GB/s, {peak() / 1e9:.0f} GFLOP/s")
