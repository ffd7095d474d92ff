"""Fits the polynomials of the math functions, and prints coefficients.rs.

Each is the shortest weighted least-squares fit on Chebyshev nodes whose error, relative to the function's
final result, is within its tolerance. It needs mpmath.
"""

from collections.abc import Callable
from typing import Any

import mpmath as mp

Function = Callable[[Any], Any]
Problem = tuple[Function, Function, float, float, float]

mp.mp.dps = 90


def fit(
    target: Function, weight: Function, low: float, high: float, tolerance: float, bits: int
) -> list[float]:
    """Returns coefficients of `bits` bits, lowest order first. `tolerance` is in units of 2**-bits."""
    xs = [(low + high) / 2 + (high - low) / 2 * mp.cospi((i + mp.mpf(0.5)) / 80) for i in range(80)]
    ws, ys = [weight(x) for x in xs], [target(x) for x in xs]
    columns = [[w * x**k for x, w in zip(xs, ws, strict=True)] for k in range(40)]
    moments = [mp.fdot(columns[k // 2], columns[k - k // 2]) for k in range(79)]

    def solve(count: int, fixed: list[Any]) -> tuple[list[Any], Any]:
        left = [w * (y - mp.polyval(fixed[::-1] or [0], x)) for x, y, w in zip(xs, ys, ws, strict=True)]
        free = range(len(fixed), count)
        normal = mp.matrix([[moments[i + j] for j in free] for i in free])
        found = fixed + list(mp.lu_solve(normal, mp.matrix([mp.fdot(columns[i], left) for i in free])))
        return found, max(
            abs(w * (y - mp.polyval(found[::-1], x))) for x, y, w in zip(xs, ys, ws, strict=True)
        )

    count = next(n for n in range(2, 40) if solve(n, [])[1] < tolerance * 2.0**-bits)
    # Rounding one coefficient at a time lets the later ones make up for it.
    fixed: list[Any] = []
    while len(fixed) < count:
        exact = solve(count, fixed)[0][len(fixed)]
        with mp.workprec(bits):
            fixed.append(+exact)
    return [float(c) for c in fixed]


def of_root(f: Function) -> Function:
    """Turns a function of x into one of x squared."""
    return lambda z: f(mp.sqrt(z))


def erf_inv_ratio(w: Any) -> Any:
    """Returns erf_inv(x) / x, where w is -log(1 - x * x)."""
    x = mp.sqrt(-mp.expm1(-w))
    return mp.erfinv(x) / x


def erfc_scaled(t: Any) -> Any:
    """Returns erfc(a) * exp(a * a) * (a + 2), where t is a / (a + 2) - 0.5."""
    a = 2 * (t + 0.5) / (0.5 - t)
    return mp.erfc(a) * mp.exp(a * a) * (a + 2)


def stirling_rest(r: Any) -> Any:
    """Returns z times what Stirling's formula lacks of lgamma(z), where z is 1 / r."""
    z = 1 / r
    return z * (mp.loggamma(z) - (z - 0.5) * mp.log(z) + z - mp.log(2 * mp.pi) / 2)


def relative(f: Function, low: float, high: float, tolerance: float) -> Problem:
    """Returns the problem of fitting `f` itself."""
    return f, lambda x: 1 / f(x), low, high, tolerance


def problems(double: bool) -> dict[str, Problem]:
    """Returns each polynomial's target, weight, range and tolerance."""
    floor = 2.0**-51 if double else 2.0**-22
    centre = 4.25 if double else 3.25
    return {
        "EXP": (lambda r: (mp.expm1(r) - r) / r**2, abs, -0.347, 0.347, 0.6),
        "LOG": (of_root(lambda s: 2 * (mp.atanh(s) - s) / s**3), lambda z: z / 2, 0, 0.0295, 0.2),
        "LOG_TAIL": (
            of_root(lambda s: 2 * (mp.atanh(s) - s - s**3 / 3) / s**5),
            lambda z: z * z / 2,
            0,
            0.0295,
            2.0**-13 if double else 2.0**-10,
        ),
        "SIN": (of_root(lambda r: (mp.sin(r) - r) / r**3), abs, 0, 0.63, 0.3),
        "COS": (of_root(lambda r: (mp.cos(r) - 1) / r**2), abs, 0, 0.63, 0.3),
        "ATAN": (of_root(lambda t: (mp.atan(t) - t) / t**3), abs, 0, 1, 0.5),
        "ASIN": (of_root(lambda t: (mp.asin(t) - t) / t**3), abs, 0, 0.25, 0.3),
        "ERF_NEAR": (of_root(lambda x: mp.erf(x) / x - 1), lambda z: 1, 0, 1, 0.8),
        "ERF_FAR": (
            lambda u: mp.log(mp.erfc(u + 1), 2),
            lambda u: max(mp.erfc(u + 1), floor),
            0,
            5 if double else 3,
            0.6,
        ),
        "LGAMMA_NEAR": relative(lambda t: mp.loggamma(2 + t) / t, -0.5, 0.5, 0.5),
        "LGAMMA_FAR": (of_root(stirling_rest), mp.sqrt, 0, 1 / 3.5**2, 0.3),
        "DIGAMMA_NEAR": (lambda t: mp.digamma(2 + t), lambda t: 1, -0.5, 0.5, 0.3),
        "DIGAMMA_FAR": (
            of_root(lambda r: (mp.digamma(1 / r) + mp.log(r) + r / 2) / r**2),
            abs,
            0,
            1 / 3.5**2,
            0.3,
        ),
        "ERFC": relative(erfc_scaled, -0.5, 0.432 if double else 0.336, 0.8),
        "ERF_INV_NEAR": relative(lambda u: erf_inv_ratio(u + 3.125), -3.125, 3.125, 0.8),
        "ERF_INV_FAR": relative(
            lambda u: erf_inv_ratio((u + centre) ** 2), 2.5 - centre, (6.01 if double else 4.09) - centre, 0.8
        ),
    }


if __name__ == "__main__":
    print(
        "//! Polynomials for f32 and for f64, lowest order first. `python fit.py | rustfmt` writes this file."
    )
    print("#![allow(clippy::approx_constant)]")
    for name in problems(False):
        single, double = fit(*problems(False)[name], 24), fit(*problems(True)[name], 53)
        print(f"\npub const {name}: [&[f64]; 2] = [&{single}, &{double}];")
