"""The error bounds and special values of our own math functions, in fused regions and on the evaluator."""

import mpmath
import numpy as np
import pytest
import scipy.special

import tenzr
from tenzr._core import binary, unary

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def in_double(function):
    return lambda x: function(x.astype(float))


# The reference, and the most ulps of error in float32 and in float64.
UNARY = {
    "exp": (np.exp, 1, 1),
    "expm1": (np.expm1, 2, 2),
    "log": (np.log, 1.5, 1.5),
    "log1p": (np.log1p, 2, 2),
    "logistic": (lambda x: 1 / (1 + np.exp(-x)), 3, 3),
    "sin": (np.sin, 2, 2),
    "cos": (np.cos, 2, 2),
    "tan": (np.tan, 4, 4),
    "asin": (np.arcsin, 2.5, 2.5),
    "acos": (np.arccos, 2, 2),
    "atan": (np.arctan, 2, 2),
    "sinh": (np.sinh, 3, 3),
    "cosh": (np.cosh, 2, 2),
    "tanh": (np.tanh, 3, 3),
    "asinh": (np.arcsinh, 3, 3),
    "acosh": (np.arccosh, 3, 3),
    "atanh": (np.arctanh, 3, 3),
    "cbrt": (np.cbrt, 1, 1),
    "sqrt": (np.sqrt, 0.501, 0.501),
    "rsqrt": (lambda x: 1 / np.sqrt(x), 1.5, 1.5),
    "erf": (in_double(scipy.special.erf), 1.5, 4),
}
BINARY = {"pow": (np.power, 1, 1), "atan2": (np.arctan2, 2.5, 2.5)}
FLOATS = [np.float32, np.float64]


def specials(dtype):
    info = np.finfo(dtype)
    sizes = [
        0,
        info.smallest_subnormal,
        info.tiny,
        0.5,
        1 - info.epsneg,
        1,
        1 + info.eps,
        2,
        3,
        4.5,
        info.max,
        np.inf,
    ]
    return np.array([*sizes, *np.negative(sizes), np.nan, -0.0], dtype)


def samples(rng, dtype, n=40_000):
    """Every exponent, the ranges where functions change their method, and the special values."""
    bits = rng.integers(0, 256, n * np.dtype(dtype).itemsize, np.uint8).view(dtype)
    ranges = [rng.uniform(-size, size, n) for size in (1, 4, 30, 110, 750, 2e5, 2e9)]
    near_one = 1 + rng.normal(size=n) * 10.0 ** rng.uniform(-16, -1, n)
    right_angles = rng.integers(1, 80_000, n) * (np.pi / 2)
    parts = [specials(dtype), bits, *ranges, near_one, -near_one, right_angles]
    return np.concatenate([part.astype(dtype) for part in parts])


def worst_ulps(got, exact):
    """The largest error, after checking that the NaNs, infinities and signs of zeros agree."""
    rounded = exact.astype(got.dtype)
    np.testing.assert_array_equal(np.isnan(got), np.isnan(rounded))
    np.testing.assert_array_equal(got[np.isinf(rounded)], rounded[np.isinf(rounded)])
    np.testing.assert_array_equal(np.signbit(got[exact == 0]), np.signbit(exact[exact == 0]))
    finite = np.isfinite(rounded)
    unit = np.spacing(np.minimum(np.abs(rounded[finite]), np.finfo(got.dtype).max / 1.5))
    return float(np.max(np.abs(got[finite] - exact[finite]) / unit))


def both_ways(function, *args):
    """The compiled result, after checking that the evaluator gives the same bits."""
    got = np.asarray(tenzr.jit(function)(*args))
    for part in (slice(0, 700), slice(None, None, 499)):
        np.testing.assert_array_equal(function(*(tenzr.array(x[part]) for x in args)), got[part])
    return got


def precise(x):
    return x.astype(float if x.dtype == np.float32 else np.longdouble)


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", UNARY)
def test_unary(name, dtype, rng):
    reference, *bounds = UNARY[name]
    x = samples(rng, dtype, 20_000 if dtype == np.float32 else 5_000)
    assert (
        worst_ulps(both_ways(lambda x: unary(name, x), x), reference(precise(x)))
        <= bounds[dtype == np.float64]
    )


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("name", BINARY)
def test_binary(name, dtype, rng):
    reference, *bounds = BINARY[name]
    grid = [side.ravel() for side in np.meshgrid(specials(dtype), specials(dtype))]
    bases = rng.uniform(0.5, 2, 20_000)
    # These powers span the whole range, where an error in the logarithm counts most.
    exponents = rng.uniform(-1.1, 1, bases.size) * np.log(np.finfo(dtype).max) / np.log(bases)
    x = np.concatenate([grid[0], bases.astype(dtype), samples(rng, dtype, 2000)])
    y = np.concatenate([grid[1], exponents.astype(dtype), rng.permutation(samples(rng, dtype, 2000))])
    got = both_ways(lambda x, y: binary(name, x, y), x, y)
    assert worst_ulps(got, reference(precise(x), precise(y))) <= bounds[dtype == np.float64]


@pytest.mark.parametrize("dtype", FLOATS)
def test_exact_powers_and_roots(dtype):
    x, y = (side.ravel().astype(dtype) for side in np.meshgrid(np.arange(-25, 26), np.arange(6)))
    np.testing.assert_array_equal(both_ways(lambda x, y: binary("pow", x, y), x, y), x**y)
    np.testing.assert_array_equal(both_ways(lambda x: unary("cbrt", x), x * x * x), x)


@pytest.mark.parametrize("dtype", FLOATS)
def test_remainders_are_exact(dtype, rng):
    x, y = samples(rng, dtype, 2000), rng.permutation(samples(rng, dtype, 2000))
    x[-4000:] = y[-4000:] * rng.integers(0, 2 ** rng.integers(1, 55, 4000)).astype(dtype)
    assert worst_ulps(both_ways(lambda x, y: binary("rem", x, y), x, y), np.fmod(x, y)) == 0


@pytest.mark.parametrize("dtype", FLOATS)
def test_constant_powers(dtype, rng):
    x, exponents = samples(rng, dtype, 1000), [k / 2 for k in range(-6, 9)]
    results = tenzr.jit(lambda x: [binary("pow", x, exponent) for exponent in exponents])(x)
    for exponent, got in zip(exponents, results, strict=True):
        assert worst_ulps(np.asarray(got), np.power(precise(x), np.full(x.shape, exponent))) <= 5


@pytest.mark.parametrize("dtype", FLOATS)
def test_erfc_and_erf_inv(dtype, rng):
    x = samples(rng, dtype, 5000)
    # SciPy's erfc rounds the square in its exponent, and has no subnormal results.
    a = np.abs(x.astype(float))
    tail = scipy.special.erfcx(a) * np.exp(-(a.astype(np.longdouble) ** 2))
    got = both_ways(lambda x: unary("erfc", x), x)
    assert worst_ulps(got, np.where(x < 0, 2 - tail, tail)) <= (5 if dtype == np.float32 else 12)

    got, exact = (
        both_ways(lambda x: unary("erf_inv", x), x),
        np.copysign(scipy.special.erfinv(x.astype(float)), x),
    )
    edge = (np.abs(x) > 0.99) & (dtype == np.float32)
    assert worst_ulps(got[~edge], exact[~edge]) <= 6
    assert not edge.any() or worst_ulps(got[edge], exact[edge]) <= 70


@pytest.mark.parametrize("dtype", FLOATS)
def test_lgamma_keeps_its_digits_near_its_zeros_and_has_its_poles(dtype, rng):
    near = 2.0 ** rng.uniform(-20, -1, 60) * rng.choice([-1, 1], 60)
    x = np.r_[1 + near, 2 + near, near, rng.uniform(0, 9, 300), 10 ** rng.uniform(-37, 35, 60)].astype(dtype)
    with mpmath.workprec(100):
        exact = np.array([mpmath.nstr(mpmath.loggamma(each).real, 25) for each in x.tolist()], np.longdouble)
    assert worst_ulps(both_ways(lambda x: unary("lgamma", x), x), exact) <= 8
    x = np.array([0, -0.0, -1, -2, -(2**23) - 1, -1e30, -np.inf, np.inf, np.nan, 1, 2], dtype)
    np.testing.assert_array_equal(both_ways(lambda x: unary("lgamma", x), x), [np.inf] * 8 + [np.nan, 0, 0])
    slopes = both_ways(lambda x: unary("digamma", x), x[:9])
    np.testing.assert_array_equal(slopes, [-np.inf, np.inf, *[np.nan] * 5, np.inf, np.nan])


@pytest.mark.parametrize("dtype", FLOATS)
def test_gamma_family(dtype, rng):
    x = np.concatenate([rng.uniform(0.01, 40, 300), 10 ** rng.uniform(-3, 8, 100)]).astype(dtype)
    close = {"rtol": 100 * np.finfo(dtype).eps, "atol": 10 * np.finfo(dtype).eps}
    for values in (x, -x[:300]):
        for name, reference in [("lgamma", scipy.special.gammaln), ("digamma", scipy.special.digamma)]:
            got = both_ways(lambda x, name=name: unary(name, x), values)
            np.testing.assert_allclose(
                got, reference(values.astype(float)), rtol=10 * close["rtol"], atol=close["atol"]
            )
    for order in (1, 2, 5):
        values = np.concatenate([x, -x[:300] // 1 + dtype(0.3)])
        got = both_ways(lambda n, x: binary("polygamma", n, x), np.full_like(values, order), values)
        np.testing.assert_allclose(got, scipy.special.polygamma(order, values.astype(float)), **close)
