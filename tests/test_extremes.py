"""Values and slopes at the ends of their ranges, and sums of very many terms."""

import itertools
import math

import accuracy
import mpmath as mp
import numpy as np
import pytest
import scipy.linalg
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import tenzr
import tenzr.numpy as tnp
from tenzr import optim, plax
from tenzr.scipy import special
from tenzr.scipy.linalg import expm

WRAPS = pytest.mark.parametrize("wrap", [lambda f: f, tenzr.jit], ids=["eager", "jit"])


@pytest.mark.parametrize("dtype", accuracy.DTYPES)
def test_a_quick_sweep(dtype):
    names = list(accuracy.FUNCTIONS)
    if dtype != "float32":
        # The special functions that loop compute in float64 whatever they are given.
        names = [name for name in names if "inc(" not in name]
    assert [line for name in names for line in accuracy.faults(name, dtype, 8)] == []


@WRAPS
def test_slopes_far_out(wrap):
    def slope(f, x, dtype="float32", order=1):
        for _ in range(order):
            f = tenzr.grad(f)
        return float(wrap(f)(tnp.asarray(x, dtype)))

    close = lambda x, rel=1e-5: pytest.approx(x, rel=rel, abs=0)
    assert slope(special.i0, 91) == close(1.3816166e38)
    assert slope(tnp.arcsinh, 2e19) == close(5e-20)
    assert slope(tnp.arcsinh, 256, "float16") == close(1 / 256, 1e-3)
    assert slope(lambda x: tnp.arctan2(x, 1e-25), 1e-25) == close(5e24)
    assert slope(lambda x: tnp.arctan2(1e30, x), 1e30) == close(-5e-31)
    assert slope(lambda x: tnp.arctan2(1, x), math.inf) == 0
    assert slope(tenzr.nn.sigmoid, 18) == close(math.exp(-18))
    assert slope(tnp.tanh, 4, "bfloat16") == close(math.cosh(4) ** -2, 1e-2)
    assert slope(tnp.tanh, 1e-9, order=2) == close(-2e-9)
    assert slope(tnp.sinc, 1e-4) == close(-(math.pi**2) / 3e4)
    assert slope(tnp.sinc, 1e-7, order=2) == close(-(math.pi**2) / 3)
    assert slope(lambda x: x**-6, 1e-4) == close(-6e28)
    assert slope(special.entr, 0) == math.inf
    assert slope(lambda p: special.rel_entr(p, 2), 0) == slope(lambda p: special.kl_div(p, 2), 0) == -math.inf


@pytest.mark.parametrize("name", "tan tanh asin acos atan asinh acosh atanh".split())
def test_complex_slopes(name):
    z = np.array([0.3 + 0.2j, -20 + 1j, 1 - 20j, 3 + 1e-9j, -3 - 1e-9j, 1e-9 + 2j, -1e-9 - 2j], "complex64")
    z = np.append(z, np.complex64([3e19 - 1e20j] * name.startswith("a")))
    with mp.workprec(300):
        expected = [complex(mp.diff(getattr(mp, name), mp.mpc(complex(at)), h=mp.mpf(1e-30))) for at in z]
    assert_allclose(
        tenzr.jvp(getattr(tnp, name), (z,), (np.ones_like(z),))[1], expected, rtol=1e-5, atol=1e-37
    )


@WRAPS
def test_a_weight_of_zero_has_a_slope(wrap):
    f = wrap(tenzr.value_and_grad(lambda a, b: special.logsumexp(a, b=b), (0, 1)))
    weights = tnp.asarray([1.0, 0, 3])
    assert_allclose(f(tnp.zeros(3), weights)[1], [[0.25, 0, 0.75], [0.25] * 3])
    for ignored in (1000, np.inf, np.nan):
        value, (slopes, _) = f(tnp.asarray([0, ignored, 0.0]), weights)
        assert_allclose([value, *slopes], [math.log(4), 0.25, 0, 0.75], rtol=1e-6)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_many_ties_share_a_whole_slope(dtype):
    x, index = tnp.ones(65_520, dtype), np.zeros(65_520, int)
    for f in (tnp.max, tnp.min, lambda x: tenzr.ops.segment_max(x, index, 1)[0]):
        assert np.asarray(tenzr.grad(f)(x)).astype(float).sum() == pytest.approx(1, rel=1e-2)
        assert tenzr.jvp(f, (x,), (x,))[1] == 1


def test_incomplete_functions_with_extreme_parameters():
    sizes = [0, 1e-40, 1e-17, 1e-9, 0.2, 1, 2, 30, 1e4, 1e9, np.inf]
    a, b, x = np.array(list(itertools.product(sizes, sizes, [0, 1e-20, 3e-9, 0.3, 0.5, 0.9, 1]))).T
    # SciPy has only eight digits beside the largest parameter.
    assert_allclose(special.betainc(a, b, x), scipy.special.betainc(a, b, x), rtol=1e-8, atol=1e-290)
    assert_allclose(
        special.betainc(2, 1e9, np.float64(3e-9)), 1 - 4 * np.exp(1e9 * np.log1p(-3e-9)), rtol=1e-13
    )
    a, x = np.array(list(itertools.product([*sizes, 1e15], [*sizes, 0.3, 1e9 + 3e4, 1e15 - 5e7]))).T
    for name in ("gammainc", "gammaincc"):
        assert_allclose(
            getattr(special, name)(a, x), getattr(scipy.special, name)(a, x), rtol=1e-9, atol=1e-290
        )


def test_incomplete_functions_of_python_scalars():
    assert special.betainc(2, 1e-9, 0.9).item() == pytest.approx(
        scipy.special.betainc(2, 1e-9, 0.9), rel=1e-12, abs=0
    )
    assert special.gammaincc(1e-17, 0.3).item() == pytest.approx(
        1e-17 * scipy.special.exp1(0.3), rel=1e-12, abs=0
    )
    assert tenzr.grad(special.gammainc, 1)(2.0, 1.0).item() == pytest.approx(1 / math.e)


def test_small_factorials_are_exact():
    assert special.factorial(np.arange(23.0)).tolist() == [math.factorial(n) for n in range(23)]


def test_scipy_softmax_takes_all_axes(rng):
    x = rng.normal(size=(2, 3))
    for name, axis in itertools.product(("softmax", "log_softmax"), ((), (0,))):
        assert_allclose(getattr(special, name)(x, *axis), getattr(scipy.special, name)(x, *axis))


def test_complex_logaddexp_gives_the_principal_value(rng):
    a, b = rng.normal(size=(2, 50)) * 3 + 10j * rng.normal(size=(2, 50))
    b[0] = -np.inf
    assert_allclose(tnp.logaddexp(a, b), np.log(np.exp(a) + np.exp(b)))
    assert_allclose(tnp.logaddexp2(a, b), np.log2(2**a + np.append(0, 2 ** b[1:])))
    assert_allclose(tnp.logaddexp(a + 1000, b + 1000), tnp.logaddexp(a, b) + 1000)


@WRAPS
@pytest.mark.parametrize(
    "dtype, size", [("float32", 1e8), ("float32", 3e38), ("float64", 1e11), ("complex128", 1e300)]
)
def test_expm_of_a_stiff_matrix(wrap, dtype, size):
    a = np.array([[-size, 0, 0, 0], [size, -1, 0, 0], [0, 0, -20, 0], [0, 0, 0, 0.0]], dtype)
    a[2:, 2:] = [[-20, 3], [-3, -20]]
    expected = scipy.linalg.block_diag(
        [[0, 0], [size / (size - 1) / np.e, 1 / np.e]], scipy.linalg.expm(a[2:, 2:].astype(complex))
    )
    assert_allclose(wrap(expm)(a), expected, rtol=1000 * np.finfo(dtype).eps)


def test_expm_has_gradients_at_any_norm_and_nans_where_it_should():
    stack = np.array([np.diag([-size, -1]) for size in (1, 1e30, np.nan, np.inf)], "float32")
    slopes = tenzr.vmap(tenzr.grad(lambda a: expm(a)[1, 1]))(stack[:2])
    assert_allclose(slopes[:, 1, 1], 1 / np.e, rtol=1e-5)
    assert np.isnan(expm(stack, max_squarings=16)).all((1, 2)).tolist() == [False, True, True, True]


@WRAPS
def test_det_does_not_leave_the_range_on_the_way(wrap):
    for diagonal in ([0.01] * 30 + [100] * 30, [1e30] * 2 + [1e-30] * 2, [1e-30j] * 2 + [1e30j] * 2):
        assert_allclose(wrap(tnp.linalg.det)(tnp.diag(tnp.asarray(diagonal))), 1, rtol=1e-5)
    assert_allclose(wrap(tenzr.grad(tnp.linalg.det))(tnp.eye(4) * 1e-12), np.eye(4) * 1e-36, rtol=1e-5)


@WRAPS
@pytest.mark.parametrize(
    "dtype, unit", [("float32", 1e20), ("float32", 8e37), ("float32", 1e-30), ("float64", 1e200)]
)
def test_global_norm_out_of_the_range_of_squares(wrap, dtype, unit):
    leaves, limit = [np.array([3 * unit], dtype), np.array([4 * unit], dtype)], min(unit, 1)
    clipped = wrap(lambda leaves: optim.clip_by_global_norm(limit).update(leaves, ())[0])(leaves)
    assert_allclose(tnp.concatenate(clipped), [0.6 * limit, 0.8 * limit], rtol=1e-5)
    assert_allclose(wrap(optim.global_norm)(leaves[:1]), leaves[0][0], strict=True)


@WRAPS
def test_long_sums_in_scatters(wrap):
    n = 1_000_000
    for ids in (np.full(n, 7), np.arange(n) % 2 * 99_999, np.arange(n) % 512 // 511):
        found = wrap(lambda x, ids: tenzr.ops.segment_sum(x, ids, 100_000))(tnp.full(n, 0.1), ids)
        assert_allclose(found, np.bincount(ids, minlength=100_000) / 10, rtol=1e-4)
    ids, rows = np.zeros(100_000, int), tnp.full((100_000, 32), 0.05)
    for add in (
        lambda rows, ids: tnp.zeros((20_000, 32)).at[ids].add(rows * 2)[0],
        lambda rows, ids: tnp.zeros((20_000, 32)).at[ids].add(rows[ids] * 2)[0],
        lambda rows, ids: tnp.zeros((2, 20_000), "complex64").at[:, ids].add(rows.T[:2] * (2 + 0j))[:, 0],
    ):
        assert_allclose(wrap(add)(rows, ids), 10_000, rtol=1e-4)


@WRAPS
def test_long_sums_in_windows(wrap):
    whole = wrap(lambda x: plax.reduce_window(x, 0.0, plax.add, x.shape, x.shape, "VALID"))
    for shape in ((1_000_000,), (500_000, 2), (1000, 1000)):
        assert_allclose(whole(tnp.full(shape, 0.1)), 100_000, rtol=1e-5)
    assert_allclose(whole(tnp.full(30_000, 0.1 + 0j)), 3000, rtol=1e-5)


@WRAPS
def test_histograms_of_large_integers(wrap):
    x = np.arange(5) + 1_700_000_000
    for bins in (4, [1_700_000_000.5, 1_700_000_002.5, 1_700_000_009.0], x[::2]):
        counts, edges = wrap(lambda x, bins=bins: tnp.histogram(x, bins))(x.astype("int32"))
        assert_array_equal(counts, np.histogram(x, bins)[0])
        assert_array_equal(edges, np.histogram(x, bins)[1])
    assert_array_equal(wrap(lambda x: tnp.histogram2d(x, -x, 2)[0])(x), np.histogram2d(x, -x, 2)[0])
    narrow = tnp.arange(256, 266, 2).astype("bfloat16")
    assert_array_equal(wrap(lambda x: tnp.histogram(x, 8)[0])(narrow), [1, 0, 1, 0, 1, 0, 1, 1])
    with pytest.raises(ValueError, match="too narrow"):
        np.asarray(wrap(lambda x: tnp.histogram(x, 4)[0])(x.astype("float32")))
