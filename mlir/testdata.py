"""Runs the test programs of openxla/stablehlo through `tenzr.compile`, and counts those that pass.

    python mlir/testdata.py PATH/TO/stablehlo/testdata

Their checks are custom calls that only StableHLO's interpreter has. So `main` is made to return what they
compare, and it is compared here within the interpreter's tolerances.
"""

import collections
import os
import re
import sys
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from pathlib import Path

import numpy as np
from tqdm import tqdm

import tenzr

CHECK = re.compile(r" *stablehlo.custom_call @check\.(\w+)\((.*?)\) .* : \((.*)\) -> \(\)\n")
RETURN = re.compile(r"^    return (.*) : (.*)$", re.MULTILINE)


def rewritten(text: str) -> tuple[str, list[str]]:
    """The module with `main` returning the operands of its checks, and the kinds of those checks."""
    kinds, values, types = zip(*CHECK.findall(text))
    values, types = ", ".join(values), ", ".join(types)
    text = re.sub(r"@main\(\).*\{\n", f"@main() -> ({types}) {{\n", CHECK.sub("", text), count=1)
    text = RETURN.sub(f"    return {values} : {types}", text, count=1)

    def hidden(found: re.Match[str]) -> str:
        names = ", ".join(f"%hidden{i}" for i in range(found[1].count("%")))
        barrier = f"{names} = stablehlo.optimization_barrier {found[1]} : {found[2]}"
        return f"    {barrier}\n    return {names} : {found[2]}"

    # Otherwise XLA would fold the whole program, and compile nothing.
    before, mark, after = text.partition("func.func private @inputs")
    return before + mark + RETURN.sub(hidden, after, count=1), list(kinds)


def rank(x: np.ndarray) -> np.ndarray:
    """Each float's signed number of steps from zero, as a Python integer."""
    steps = abs(x).view(f"u{x.itemsize}").astype(object)
    return np.where(np.signbit(x), -steps, steps)


def agree(kind: str, got: np.ndarray, expected: np.ndarray) -> bool:
    if got.dtype.kind == "c":
        return agree(kind, got.real, expected.real) and agree(kind, got.imag, expected.imag)
    if "float" not in got.dtype.name:
        return bool(np.array_equal(got, expected))
    got, expected = got.ravel(), expected.ravel()
    a, b = got.astype(np.float64), expected.astype(np.float64)
    if kind == "expect_close":
        near = abs(rank(got) - rank(expected)) <= 3
    else:
        near = abs(a - b) <= {"expect_eq": 0, "expect_almost_eq": 1e-3}[kind]
    return bool(((a == b) | (np.isnan(a) & np.isnan(b)) | (np.isfinite(a) & np.isfinite(b) & near)).all())


def outcome(path: Path) -> str:
    module, kinds = rewritten(path.read_text())
    try:
        results = [np.asarray(result) for result in tenzr.compile(module)()]
    except (ValueError, RuntimeError, NotImplementedError) as error:
        return f"refused: {str(error)[:200]}"
    with np.errstate(all="ignore"):
        return (
            "passed"
            if all(map(agree, kinds, results[::2], results[1::2]))
            else "ran, but outside the tolerance"
        )


if __name__ == "__main__":
    os.environ["TENZR_CACHE_DIR"] = ""
    counts: collections.Counter[str] = collections.Counter()
    worker = ProcessPoolExecutor(1)
    for program in tqdm(sorted(Path(sys.argv[1]).glob("*.mlir")), disable=None):
        try:
            result = worker.submit(outcome, program).result()
        except BrokenProcessPool:
            result, worker = "crashed", ProcessPoolExecutor(1)
        counts[result.partition(":")[0]] += 1
        if result != "passed":
            tqdm.write(f"{program.name}: {result}")
    print(dict(counts))
