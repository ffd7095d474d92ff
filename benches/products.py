"""Products of narrow types, and large transformers, beside JAX and the cores' peak.

python -m benches.products [library ...]
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from . import libraries
from .published import Measured, compare, timed
from .workloads.models import decoder
from .workloads.registry import Inputs, Program, backward

_M, _K, _N = 256, 1024, 2048
_HEADS, _LENGTH, _WIDTH = 12, 256, 768

# Nine pairs of a layer and a sequence. A token meets 12 squares of weights in each, and on average half of
# the keys and values. The gradient needs two more products for each.
_FORWARD = 9 * 2 * _LENGTH * _WIDTH * (12 * _WIDTH + _LENGTH)
_FLOPS = {f"{dtype} product": 2 * _M * _K * _N for dtype in ("int8", "bfloat16", "float32")} | {
    "transformer": _FORWARD,
    "its gradient": 3 * _FORWARD,
}


def _product(lib: Any, draw: Inputs, dtype: str) -> Program:
    """On small integers, which every dtype holds exactly."""
    a, b = (lib.np.asarray(draw.indices(255, *shape) - 127, dtype) for shape in ((_M, _K), (_K, _N)))
    wide = "int32" if dtype == "int8" else "float32"
    return lambda a, b: lib.np.matmul(a, b, preferred_element_type=wide), (a, b)


def _training_step(lib: Any, draw: Inputs, dtype: str) -> Program:
    def loss(layers: Any, x: Any) -> Any:
        for w in layers:
            x = lib.nn.gelu(x @ w.astype(dtype))
        return (x.astype("float32") ** 2).mean()

    def step(layers: Any, x: Any) -> Any:
        return [w - 0.1 * g for w, g in zip(layers, lib.grad(loss)(layers, x.astype(dtype)))]

    return step, ([draw.weights(_K, _K) for _ in range(3)], draw.normal(2 * _M, _K))


def _cases(name: str) -> Measured:
    lib, draw, measured = libraries.load(name), Inputs("products", True, 0), {}
    programs = {f"{dtype} product": _product(lib, draw, dtype) for dtype in ("int8", "bfloat16", "float32")}
    programs |= {
        f"{dtype} training step": _training_step(lib, draw, dtype) for dtype in ("bfloat16", "float32")
    }
    programs["transformer"] = decoder(lib, draw, _HEADS, _LENGTH, _WIDTH)
    programs["its gradient"] = backward(lib, *programs["transformer"])
    for case, (f, args) in programs.items():
        f, args = lib.compile(f, args), libraries.tree_map(lib.array, args)
        seconds, result = timed(lambda f=f, args=args: lib.wait(f(*args)))  # type: ignore[misc]
        parts: list[Any] = []
        libraries.tree_map(
            lambda x, parts=parts: parts.append(np.asarray(x).ravel()[::97] / abs(x).max()), result
        )  # type: ignore[misc]
        measured[case] = seconds, np.concatenate(parts)
    return measured


def main(names: Sequence[str] = ()) -> None:
    """Prints the table."""
    compare("products", _cases, names or ("tenzr", "jax"), _FLOPS)


if __name__ == "__main__":
    main(sys.argv[1:])
