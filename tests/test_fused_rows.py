"""The ends of rows in generated code, and the shortcuts that it takes for ordinary values."""

import functools
import math

import ml_dtypes
import numpy as np
import pytest
import scipy.special

import tenzr
import tenzr.numpy as tnp
import tenzr.scipy.special

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_length_of_a_tail(dtype, rng):
    def f(xp, x):
        y = x[:, 1:] - x[:, :-1]
        pairs = xp.stack([y, -y], axis=-1)
        return y * 2, y > 0, pairs, y.sum(axis=0), y.sum(axis=1), y.max(axis=0), y.min(axis=1)

    for n in [*range(2, 22), *range(65, 74), 100, 259]:
        x = rng.integers(-9, 9, (23, n)).astype(dtype)
        x[3, n // 2] = np.nan
        for got, expected in zip(tenzr.jit(lambda x: f(tnp, x))(x), f(np, x), strict=True):
            np.testing.assert_array_equal(got, expected, str(n))


@pytest.mark.parametrize("work", [0, 30, 3000])
def test_a_sum_of_equal_terms_has_short_chains(work):
    def f(x):
        for _ in range(work):
            x = -abs(x)
        return x.sum()

    for term in (0.1, 0.7, 1 / 3, 0.37):
        total = abs(float(tenzr.jit(f)(np.full(16385, term))))
        assert abs(total - math.fsum([term] * 16385)) <= 20 * math.ulp(total)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_inverse_error_function_has_the_routines_bits(dtype, rng):
    edge = 1 - np.geomspace(1e-7, 1e-2, 300)
    x = rng.permutation(np.r_[rng.uniform(-1, 1, 3000), edge, -edge, 0, 1, -1, 2, np.nan]).astype(dtype)
    got = np.asarray(tenzr.jit(lambda x: -tenzr.scipy.special.erfinv(-x))(x))
    one_by_one = [np.asarray(tenzr.scipy.special.erfinv(part)) for part in np.array_split(x, 200)]
    np.testing.assert_array_equal(got, np.concatenate(one_by_one))
    inner = abs(x) < 0.9999
    np.testing.assert_allclose(got[inner], scipy.special.erfinv(x[inner]), rtol=100 * np.finfo(dtype).eps)


@pytest.mark.parametrize("name", "sqrt exp log sin cos tan sinh cosh tanh".split())
def test_complex_functions_of_ordinary_numbers(name, rng):
    parts = rng.standard_normal((2, 4000)) * 10.0 ** rng.integers(-8, 3, (2, 4000))
    z = np.r_[parts[0] + 1j * parts[1], np.exp(1j * parts[0] + 1e-6 * parts[1]), parts[0], 1j * parts[1]]
    got, expected = np.asarray(getattr(tnp, name)(z)), getattr(np, name)(z.astype(np.clongdouble))
    for part in (np.real, np.imag):
        np.testing.assert_allclose(part(got), part(expected).astype(float), rtol=2e-15, atol=1e-300)


@pytest.mark.parametrize("dtype", "int8 uint8 int16 uint16 int32 uint32 int64 uint64".split())
def test_divisions_by_constants(dtype, rng):
    info = np.iinfo(dtype)
    x = np.r_[rng.integers(info.min, info.max, 500, dtype), np.array([info.min, info.max, 0], dtype)]
    divisors = [1, 2, 3, 7, 49, 64, info.max, *([-3, info.min] if info.min else [])]
    x = np.concatenate([x, *(x // n * n - less for n in (7, 49) for less in (0, 1))])
    f = lambda xp, x: [op(x, n) for n in divisors for op in (xp.remainder, xp.floor_divide, xp.fmod)]
    for got, expected in zip(tenzr.jit(lambda x: f(tnp, x))(x), f(np, x), strict=True):
        np.testing.assert_array_equal(got, expected, strict=True)
    y = np.float32([1e-45, 3e-45, 1.1, 3e38, -0.0, np.inf])
    np.testing.assert_array_equal(tenzr.jit(lambda y: (y / 2, y / -0.25))(y), (y / 2, y / -0.25))


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_long_divisions_are_exact(dtype, rng):
    info, count = np.iinfo(dtype), 50_000
    draw = lambda: rng.integers(info.min, info.max, count, dtype) >> rng.integers(0, 64, count, dtype)
    x, y = draw(), draw()
    y[y == 0], x[:64] = 1, [info.max, info.min] * 32
    # Quotients are hardest to estimate next to whole multiples.
    x[100::2] = (x - np.fmod(x, y) - rng.integers(0, 2, count, dtype))[100::2]
    f = lambda xp, x, y: (xp.fmod(x, y), x % y, x // y, x % 1_000_003, x // (2**61 - 1))
    with np.errstate(over="ignore"):
        for got, expected in zip(tenzr.jit(lambda x, y: f(tnp, x, y))(x, y), f(np, x, y), strict=True):
            np.testing.assert_array_equal(got, expected, strict=True)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("formula", ["bij,bjk->bik", "bji,bjk->bik", "bij,bkj->bik", "bij,bjk->bki"])
def test_batches_of_tiny_products(formula, dtype, rng):
    for i, j, k in [(2, 2, 2), (3, 3, 3), (4, 4, 4), (2, 4, 3), (5, 3, 2), (3, 2, 4)]:
        sizes = {"b": 2051, "i": i, "j": j, "k": k}
        shapes = [[sizes[axis] for axis in side] for side in formula[:7].split(",")]
        a, b = (rng.integers(-9, 9, shape).astype(dtype) for shape in shapes)
        got = tenzr.jit(lambda a, b: tnp.einsum(formula, a, b))(a, b)
        np.testing.assert_array_equal(got, np.einsum(formula, a, b))


@pytest.mark.parametrize("narrow", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("dtype", [np.float64, np.int32, np.uint32])
def test_narrow_floats_round_once(dtype, narrow):
    steps = np.arange(1 << 15, dtype=np.uint16).view(narrow).astype(float)
    steps = steps[np.isfinite(steps)]
    if dtype != np.float64:
        steps = steps[(steps >= 2**13) & (steps < np.iinfo(dtype).max)]
    low, high = steps[:-1], steps[1:]
    ties, nudge = (low + high) / 2, (high - low) * 1e-9 if dtype == np.float64 else 1
    x = np.r_[ties - nudge, ties, ties + nudge].astype(dtype)
    expected = np.r_[low, ties.astype(narrow).astype(float), high]
    if dtype == np.float64:
        x, expected = (
            np.r_[x, -x, 1e300, -np.inf, np.nan],
            np.r_[expected, -expected, np.inf, -np.inf, np.nan],
        )
    got = np.asarray(tenzr.jit(lambda x: x.astype(narrow))(x))
    np.testing.assert_array_equal(got.astype(float), expected)


def test_a_few_elements_of_a_computed_array(rng):
    x, y, at = rng.standard_normal((3000, 3)), rng.standard_normal(3), rng.integers(-3000, 3000, (4, 9))

    def f(xp, x, y, at):
        long = functools.reduce(lambda z, _: abs(z) - x, range(20), x)
        return xp.where(x > 0, 2 * x, y)[at], long[at, 1], (x < y)[at[0]]

    for got, expected in zip(tenzr.jit(lambda *args: f(tnp, *args))(x, y, at), f(np, x, y, at), strict=True):
        np.testing.assert_array_equal(got, expected)
