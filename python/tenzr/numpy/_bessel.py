"""The modified Bessel functions, which `numpy`, `plax` and `scipy.special` each expose in part."""

from __future__ import annotations

import math
from typing import Any

from .. import _core as core
from .._core import Array
from ._common import real_only


def _series(order: int, x: Array, scaled: bool) -> Array:
    """The modified Bessel function of order 0 or 1, from its power series or its asymptotic one."""
    limit, terms, tail_terms = (25, 45, 18) if x.dtype.bits == 64 else (12, 20, 7)
    is_small = abs(x) < limit
    small, large = core.where(is_small, x, 0), core.where(is_small, limit, abs(x))
    quarter_square, inverse = small * small / 4, 1 / large
    series: Any = 1
    for k in range(terms, 0, -1):
        series = 1 + series * quarter_square * (1 / (k * (k + order)))
    # The tail is kept 1024 times too large, so that its cotangent does not overflow before the slope does.
    tail: Any = 1024
    for k in range(tail_terms, 0, -1):
        tail = 1024 + tail * inverse * (((2 * k - 1) ** 2 - 4 * order) / (8 * k))
    tail = tail / core.sqrt(large) / math.sqrt(2 * math.pi)
    if order:
        series, tail = series * small / 2, tail * core.sign(x)
    if scaled:
        return core.where(is_small, series * core.exp(-abs(small)), tail / 1024)
    # In two halves, since `exp` alone would overflow before the result does.
    half = core.exp(large / 2) / 32
    return core.where(is_small, series, core.where(core.isinf(x), x if order else large, half * tail * half))


def bessel(order: int, x: Any, scaled: bool) -> Array:
    """The function of order 0 or 1; if `scaled`, times `exp(-abs(x))`."""
    return real_only(core.float32, lambda x: _series(order, x, scaled), x)
