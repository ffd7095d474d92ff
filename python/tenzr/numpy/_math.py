"""Elementwise functions that are composed from the native ones."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import tenzr

from .. import _core as core
from .._composite import composite
from .._core import Array
from .._transforms import control
from ._bessel import bessel
from ._common import in_precision, inexact, is_inexact, refuse_out, widened
from ._manipulation import broadcast_arrays
from ._ufuncs import make_ufunc

if TYPE_CHECKING:
    from ._aliases import ArrayLike


def _logarithm(x: ArrayLike, base: float) -> Array:
    """A logarithm that is exact at the powers of its base."""
    x = inexact(x)
    if x.dtype.kind == "c":
        natural = core.log(x)
        return core.binary("complex", natural.real / math.log(base), natural.imag / math.log(base))
    if x.dtype != core.float64:
        return in_precision(core.float64, lambda x: core.log(x) * (1 / math.log(base)), x)
    result = core.log(x) / math.log(base)
    fixed = core.stop_gradient(result)
    whole = core.rint(fixed)
    return result + core.where((base**whole == x) & core.isfinite(whole), whole - fixed, 0)


@composite
def log2(x: ArrayLike, /) -> Array:
    """The logarithm to base 2."""
    return _logarithm(x, 2.0)


@composite
def log10(x: ArrayLike, /) -> Array:
    """The logarithm to base 10."""
    return _logarithm(x, 10.0)


@composite
def exp2(x: ArrayLike, /) -> Array:
    """`2 ** x`, as a float."""
    return core.binary("pow", 2, inexact(x))


def _complex_log_of_sum(a: Array, b: Array, log_base: float) -> Array:
    """The principal value. It goes by parts, since a complex product would turn an infinite one into NaN."""
    is_first = a.real > b.real
    high, low = core.where(is_first, a, b), core.where(is_first, b, a)
    gap = core.where(core.isinf(low.real) & (low.real == high.real), 0, low.real - high.real)
    rest = core.log1p(core.exp(core.binary("complex", gap * log_base, (low.imag - high.imag) * log_base)))
    angle, turn = high.imag + rest.imag / log_base, 2 * math.pi / log_base
    return core.binary("complex", high.real + rest.real / log_base, angle - turn * core.rint(angle / turn))


def _log_of_sum(a: Array, b: Array, log_base: float) -> Array:
    if a.dtype.kind == "c":
        return _complex_log_of_sum(a, b, log_base)
    # Choosing with `where`, not `maximum` and `abs`, keeps every derivative right at a tie.
    is_first = a > b
    high, low = core.where(is_first, a, b), core.where(is_first, b, a)
    gap = core.where(core.isinf(low) & (low == high), 0, low - high)
    if log_base == 1:
        return high + core.log1p(core.exp(gap))
    return high + core.log1p(core.exp(gap * log_base)) / log_base


@functools.partial(make_ufunc, identity=-math.inf)
@composite
def logaddexp(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`log(exp(x1) + exp(x2))`, without overflow."""
    return in_precision(core.float32, lambda a, b: _log_of_sum(a, b, 1), x1, x2)


@functools.partial(make_ufunc, identity=-math.inf)
@composite
def logaddexp2(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`log2(2**x1 + 2**x2)`, without overflow."""
    return in_precision(core.float32, lambda a, b: _log_of_sum(a, b, math.log(2)), x1, x2)


def _hypot(a: Array, b: Array) -> Array:
    # Scaling by a power of two is exact, and keeps the squares in range.
    size, big = abs(a) + abs(b), 2.0 ** (core.finfo(a.dtype).maxexp * 5 // 8)
    is_large, is_small = size > big**0.5, size < big**-0.5
    scale, inverse = (
        core.where(is_large, core.convert_like(down, a), core.where(is_small, core.convert_like(up, a), 1))
        for down, up in ((1 / big, big * 2**10), (big, 1 / (big * 2**10)))
    )
    length = core.sqrt(core.square(a * scale) + core.square(b * scale)) * inverse
    return core.where(core.isinf(a) | core.isinf(b), math.inf, length)


def _hypot_jvp(primals: Sequence[Array], tangents: Sequence[Array]) -> tuple[Array, Array]:
    # In terms of the sides' ratio, no derivative cancels or overflows.
    (a, b), (da, db) = primals, tangents
    is_first = abs(a) >= abs(b)
    long, short = core.where(is_first, a, b), core.where(is_first, b, a)
    ratio = core.where(long == 0, 0, short / long)
    along = core.sign(long) * core.unary("rsqrt", 1 + ratio * ratio)
    change = core.where(is_first, da, db) * along + core.where(is_first, db, da) * (along * ratio)
    return _differentiable_hypot()(a, b), change


@functools.cache
def _differentiable_hypot() -> Callable[..., Array]:
    # The transforms import this module, so this waits for its first use.
    function = tenzr.custom_jvp(_hypot)
    function.defjvp(_hypot_jvp)
    return function


@composite
def hypot(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`sqrt(x1**2 + x2**2)`, without overflow. Its gradient at the origin is zero."""
    return in_precision(core.float32, _differentiable_hypot(), x1, x2)


def _sinc(x: Array) -> Array:
    angle = x * math.pi
    if x.dtype.kind == "c":
        sine = core.sin(angle)
    else:
        # Taking out whole periods is exact, and keeps the angle from overflowing.
        sine = core.sin((x - 2 * core.rint(x / 2)) * math.pi)
    # Near zero, the derivatives of the quotient are differences of much larger terms.
    square, series = angle * angle, core.convert_like(1, x)
    for k in range(10 if core.finfo(x.dtype).bits == 64 else 6, 0, -1):
        series = 1 - series * square * (1 / (2 * k * (2 * k + 1)))
    return core.where(abs(angle) < 1, series, sine * (1 / math.pi) / x)


@composite
def sinc(x: ArrayLike, /) -> Array:
    """`sin(pi * x) / (pi * x)`, which is 1 at zero."""
    return in_precision(core.float32, _sinc, x)


@composite
def i0(x: ArrayLike, /) -> Array:
    """The modified Bessel function of the first kind, of order zero."""
    return bessel(0, x, scaled=False)


@composite
def round(a: ArrayLike, decimals: int = 0, out: None = None) -> Array:
    """Rounds to a number of decimal places, which may be negative. Ties go to the even digit."""
    refuse_out(out)
    x, decimals = core.as_operand(a), operator.index(decimals)
    if decimals == 0 or (decimals > 0 and not is_inexact(x)):
        return core.rint(x)
    if x.dtype.kind == "c":
        return core.binary("complex", round(x.real, decimals), round(x.imag, decimals))
    if not is_inexact(x):
        unit = 10**-decimals
        quotient, rest = divmod(x.astype(core.uint64 if x.dtype.kind == "u" else core.int64), unit)
        rounds_up = (rest > unit // 2) | ((rest == unit // 2) & (quotient % 2 == 1))
        return ((quotient + rounds_up) * unit).astype(x.dtype)

    def rounded(x: Array) -> Array:
        scale = 10.0 ** abs(decimals)
        if decimals < 0:
            return core.rint(x / scale) * scale
        return core.where(core.isfinite(x * scale), core.rint(x * scale) / scale, core.stop_gradient(x))

    return in_precision(core.float32, rounded, x)


def _round_method(x: Array, ndigits: int | None = None) -> Array:
    """Python's `round`, which gives integers if there is no number of digits."""
    return core.rint(x).astype(core.int64) if ndigits is None and is_inexact(x) else round(x, ndigits or 0)


@composite
def divmod(x1: ArrayLike, x2: ArrayLike, /) -> tuple[Array, Array]:
    """`x1 // x2` and `x1 % x2`."""
    return core.floor_divide(x1, x2), core.remainder(x1, x2)


@composite
def modf(x: ArrayLike, /) -> tuple[Array, Array]:
    """The fractional and the whole part, both with the sign of `x`."""
    x = inexact(x)
    whole = core.trunc(x)
    return core.copysign(core.where(core.isinf(x), 0, x - whole), x), whole


def fabs(x: ArrayLike, /) -> Array:
    """The absolute value, as a float."""
    return abs(inexact(x))


def float_power(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 ** x2`, as a float."""
    return core.pow(*core.promote(x1, x2, inexact=True))


@composite
def fmax(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The greater of the two, or the one that is not NaN."""
    return core.where(core.greater(x1, x2) | core.isnan(x2), x1, x2)


@composite
def fmin(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The lesser of the two, or the one that is not NaN."""
    return core.where(core.less(x1, x2) | core.isnan(x2), x1, x2)


@composite
def heaviside(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """0 where `x1` is negative, 1 where it is positive, and `x2` where it is zero."""
    x, middle = core.promote(x1, x2, inexact=True)
    return core.where(x == 0, middle, core.maximum(core.sign(x), 0))


def deg2rad(x: ArrayLike, /) -> Array:
    """Converts degrees to radians."""
    return inexact(x) * (math.pi / 180)


def rad2deg(x: ArrayLike, /) -> Array:
    """Converts radians to degrees."""
    return inexact(x) * (180 / math.pi)


@composite
def angle(z: ArrayLike, deg: bool = False) -> Array:
    """The argument of a complex number, in radians or degrees."""
    radians = core.atan2(core.imag(z), core.real(z))
    return rad2deg(radians) if deg else radians


def _power_of_two(exponent: Array, dtype: core.dtype) -> Array:
    """`2 ** exponent` as a normal float32 or float64, built from its bits."""
    info = core.finfo(dtype)
    return core.bitcast((exponent.astype(f"int{info.bits}") + (info.maxexp - 1)) << info.nmant, dtype)


def _scaled(x: Array, exponent: Array) -> Array:
    """`x * 2**exponent`, in two steps because the power itself may be out of range."""
    return x * _power_of_two(exponent >> 1, x.dtype) * _power_of_two(exponent - (exponent >> 1), x.dtype)


@composite
def frexp(x: ArrayLike, /) -> tuple[Array, Array]:
    """A mantissa of magnitude from 0.5 up to 1, and an int32 exponent, with `x = mantissa * 2**exponent`."""
    x = inexact(x)
    wide = widened(x)
    info = core.finfo(wide.dtype)
    is_subnormal = abs(wide) < info.smallest_normal
    normal = core.stop_gradient(abs(core.where(is_subnormal, wide * 2.0**info.nmant, wide)))
    biased = (core.bitcast(normal, f"int{info.bits}") >> info.nmant).astype(core.int32)
    exponent = biased - (info.maxexp - 2) - core.where(is_subnormal, info.nmant, 0)
    exponent = core.where(core.isfinite(wide) & (wide != 0), exponent, 0)
    return core.convert_like(_scaled(wide, -exponent), x), exponent


@composite
def ldexp(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """`x1 * 2**x2`, for integers `x2`."""
    shift = core.as_operand(x2)
    if is_inexact(shift):
        raise TypeError(f"the exponent of ldexp must be an integer, not {shift.dtype}")

    def shifted(x: Array) -> Array:
        mantissa, exponent = frexp(x)
        limit = 2 * core.finfo(x.dtype).maxexp - 8
        return _scaled(
            mantissa,
            core.clip(exponent + core.clip(shift, -2 * limit, 2 * limit).astype(core.int32), -limit, limit),
        )

    return in_precision(core.float32, shifted, x1)


@composite
def spacing(x: ArrayLike, /) -> Array:
    """The step from `x` to the next number away from zero."""
    x = inexact(x)
    return core.nextafter(x, core.where(x < 0, -math.inf, math.inf)) - x


def _integers(name: str, x1: ArrayLike, x2: ArrayLike) -> list[Array]:
    arrays = core.promote(x1, x2)
    if arrays[0].dtype.kind not in "iu":
        raise TypeError(f"{name} takes integers, not {arrays[0].dtype}")
    return broadcast_arrays(*arrays)


def gcd(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The greatest common divisor."""

    def step(pair: tuple[Array, Array]) -> tuple[Array, Array]:
        a, b = pair
        return core.where(b == 0, a, b), core.fmod(a, b)

    return abs(control.while_loop(lambda pair: core.any(pair[1]), step, tuple(_integers("gcd", x1, x2)))[0])


def lcm(x1: ArrayLike, x2: ArrayLike, /) -> Array:
    """The least common multiple."""
    a, b = _integers("lcm", x1, x2)
    return abs(a // gcd(a, b)) * abs(b)


def bitwise_count(x: ArrayLike, /) -> Array:
    """The number of set bits in the absolute value, as uint8."""
    x = core.abs(x)
    return (x if x.dtype.kind == "b" else core.unary("population_count", x)).astype(core.uint8)


@composite
def isposinf(x: ArrayLike, /) -> Array:
    """Whether each element is positive infinity."""
    return core.isinf(x) & ~core.signbit(x)


@composite
def isneginf(x: ArrayLike, /) -> Array:
    """Whether each element is negative infinity."""
    return core.isinf(x) & core.signbit(x)


def isreal(x: ArrayLike) -> Array:
    """Whether each element's imaginary part is zero."""
    return core.imag(x) == 0


def iscomplex(x: ArrayLike) -> Array:
    """Whether each element's imaginary part is not zero."""
    return core.imag(x) != 0


@composite
def nan_to_num(
    x: ArrayLike,
    copy: bool = True,
    nan: ArrayLike = 0.0,
    posinf: ArrayLike | None = None,
    neginf: ArrayLike | None = None,
) -> Array:
    """Replaces NaNs with `nan`, and infinities with the given values or the largest finite ones."""
    x = core.as_operand(x)
    if x.dtype.kind == "c":
        return core.binary(
            "complex", *[nan_to_num(part, copy, nan, posinf, neginf) for part in (x.real, x.imag)]
        )
    if not is_inexact(x):
        return x
    info = core.finfo(x.dtype)
    high, low = info.max if posinf is None else posinf, info.min if neginf is None else neginf
    bound = core.where(x > 0, core.convert_like(high, x), core.convert_like(low, x))
    return core.where(core.isfinite(x), x, core.where(core.isnan(x), core.convert_like(nan, x), bound))


@composite
def isclose(
    a: ArrayLike, b: ArrayLike, rtol: ArrayLike = 1e-5, atol: ArrayLike = 1e-8, equal_nan: bool = False
) -> Array:
    """Whether `abs(a - b) <= atol + rtol * abs(b)`. An infinity is close only to itself."""
    x, y = core.promote(a, b)
    if is_inexact(x):
        x, y = widened(x), widened(y)
        gap = abs(x - y)
    else:
        # The difference wraps into uint64, where it is exact.
        gap = (core.maximum(x, y).astype(core.uint64) - core.minimum(x, y).astype(core.uint64)).astype(
            core.float64
        )
        y = y.astype(core.float64)
    close = ((gap <= atol + rtol * abs(y)) & core.isfinite(y)) | core.equal(a, b)
    return close | (core.isnan(x) & core.isnan(y)) if equal_nan else close


@composite
def allclose(
    a: ArrayLike, b: ArrayLike, rtol: ArrayLike = 1e-5, atol: ArrayLike = 1e-8, equal_nan: bool = False
) -> Array:
    """Whether `isclose` holds everywhere."""
    return core.all(isclose(a, b, rtol, atol, equal_nan))


@composite
def array_equal(a1: ArrayLike, a2: ArrayLike, equal_nan: bool = False) -> Array:
    """Whether the shapes and all elements are equal."""
    a, b = core.as_operand(a1), core.as_operand(a2)
    if a.shape != b.shape:
        return core.asarray(False)
    return core.all((a == b) | (core.isnan(a) & core.isnan(b)) if equal_nan else a == b)


def array_equiv(a1: ArrayLike, a2: ArrayLike) -> Array:
    """Whether the shapes broadcast together and all elements are equal."""
    a, b = core.as_operand(a1), core.as_operand(a2)
    fits = all(m == n or 1 in (m, n) for m, n in zip(a.shape[::-1], b.shape[::-1]))
    return core.all(a == b) if fits else core.asarray(False)
