"""Convolutions that are large enough for Winograd's method, against direct sums in float64."""

import os
import subprocess
import sys

import numpy as np
import pytest
from test_products import LAYOUTS, SEED, convolution, run_all, spread, whole, windows

import tenzr
from tenzr import plax

EPS, UNITS = 2.0**-24, 256


class Case:
    """A convolution and its two gradients, on arrays in the orders NCHW and OIHW."""

    def __init__(self, x_shape, w_shape, layouts, strides=(1, 1), padding=((1, 1), (1, 1)), dilation=(1, 1)):
        self.layouts, self.sliding = layouts, (strides, padding, dilation)
        self.shapes = (
            x_shape,
            w_shape,
            (x_shape[0], w_shape[0], *self.taps(np.zeros(x_shape), w_shape).shape[2:4]),
        )

        def both(x, w, y):
            def f(x, w):
                return plax.conv_general_dilated(x, w, strides, padding, None, dilation, layouts)

            result, pull_back = tenzr.vjp(f, x, w)
            return *pull_back(y), result

        self.compiled = tenzr.jit(both)

    def taps(self, x, w_shape=None):
        (strides, padding, dilation), size = self.sliding, (w_shape or self.shapes[1])[2:]
        return windows(spread(x.astype(float), (2, 3), (1, 1), padding, 0), (2, 3), size, strides, dilation)

    def draw(self, rng):
        return [rng.standard_normal(shape, np.float32) for shape in self.shapes]

    def ours(self, *arrays):
        """The gradients by `x` and `w` for the cotangent `y`, and the result."""
        orders = list(zip(("NCHW", "OIHW", "NCHW"), self.layouts, strict=True))
        laid = [np.einsum(f"{a}->{b}", x).copy() for x, (a, b) in zip(arrays, orders, strict=True)]
        return [np.einsum(f"{b}->{a}", x) for x, (a, b) in zip(self.compiled(*laid), orders, strict=True)]

    def taps_back(self, y):
        """The windows of the cotangent that give the input's gradient."""
        (strides, padding, dilation), (x_shape, w_shape, _) = self.sliding, self.shapes
        edges = [
            ((size - 1) * step - low, n - (m - 1) * stride - 1 + low)
            for n, size, m, stride, (low, _), step in zip(
                x_shape[2:], w_shape[2:], y.shape[2:], strides, padding, dilation, strict=True
            )
        ]
        return windows(spread(y, (2, 3), strides, edges, 0), (2, 3), w_shape[2:], (1, 1), dilation)

    def exact(self, x, w, y):
        taps, back, w, y = self.taps(x), self.taps_back(y.astype(float)), w.astype(float), y.astype(float)
        with np.errstate(invalid="ignore"):
            return [
                np.einsum("nohwij,ocij->nchw", back, w[..., ::-1, ::-1], optimize=True),
                np.einsum("nchwij,nohw->ocij", taps, y, optimize=True),
                np.einsum("nchwij,ocij->nohw", taps, w, optimize=True),
            ]

    def bounds(self, x, w, y):
        """The sums of the terms' magnitudes, with each input raised to the largest of its window."""
        x, w, y = (np.nan_to_num(np.abs(a), nan=0, posinf=0).astype(float) for a in (x, w, y))
        peaks, back = (taps.max((1, 4, 5)) for taps in (self.taps(x), self.taps_back(y)))
        return [
            back[:, None] * w.sum((0, 2, 3))[:, None, None],
            np.einsum("nhw,nohw->o", peaks, y)[:, None, None, None],
            peaks[:, None] * w.sum((1, 2, 3))[:, None, None],
        ]

    def check(self, *arrays, units=UNITS):
        results = self.ours(*arrays)
        for got, exact, bound in zip(results, self.exact(*arrays), self.bounds(*arrays), strict=True):
            finite = np.isfinite(exact)
            np.testing.assert_array_equal(got[~finite], exact[~finite])
            with np.errstate(invalid="ignore"):
                assert np.all((np.abs(got - exact) <= units * EPS * bound)[finite]), self.shapes
        return results


def random_case(rng):
    def pair(*choices):
        return tuple(int(n) for n in rng.choice(choices, 2))

    size = pair(3, 3, 3, 1, 2, 4, 5) if rng.random() < 0.6 else pair(3)
    strides, dilation = (1, 1), pair(1, 1, 1, 2)
    if rng.random() < 0.2:
        size, strides, dilation = pair(6, 7, 8), (2, 2), (1, 1)
    elif rng.random() < 0.2:
        size, dilation = pair(1, 6, 7, 11), (1, 1)
    elif rng.random() < 0.2:
        strides, dilation = pair(2, 2, 3), (1, 1)
    (inputs, outputs), padding = pair(30, 32, 45, 70), [pair(-1, 0, 1, 1, 2) for _ in range(2)]
    x_shape = (
        int(rng.integers(1, 4)),
        inputs // (1 + 3 * (size[0] * strides[0] > 11)),
        *(n * strides[0] for n in pair(15, 16, 27)),
    )
    return Case(x_shape, (outputs, x_shape[1], *size), LAYOUTS[rng.integers(4)], strides, padding, dilation)


def test_kernels_are_accurate_with_any_attributes():
    rng = np.random.default_rng(SEED)
    for case in (random_case(rng) for _ in range(int(os.environ.get("TENZR_TEST_SEEDS", "10")))):
        arrays = case.draw(rng)
        for got, exact in zip(case.check(*arrays), case.exact(*arrays), strict=True):
            assert np.linalg.norm(got - exact) <= 2e-6 * np.linalg.norm(exact)
            assert not got[exact == 0].any()


@pytest.fixture(scope="module", params=LAYOUTS[:2], ids=lambda layouts: layouts[0])
def case(request):
    return Case((3, 34, 22, 19), (36, 34, 3, 3), request.param)


def test_fewer_multiplications_are_used(case, rng):
    """The other tests would prove little of direct sums, which do not depend on where a window lies."""
    x, w, y = case.draw(rng)
    moved = case.ours(np.roll(x, 1, 3), w, np.roll(y, 1, 3))
    for before, after in zip(case.ours(x, w, y)[::2], moved[::2], strict=True):
        assert np.mean(before[..., 4:16] != after[..., 5:17]) > 0.5


@pytest.mark.parametrize("which", range(3))
@pytest.mark.parametrize("value", [np.nan, np.inf, -3e3, 1e30])
def test_an_odd_element_reaches_only_its_own_sums(case, rng, which, value):
    arrays = case.draw(rng)
    arrays[which][1, 2, 0, 0] = arrays[which][tuple(rng.integers(arrays[which].shape))] = value
    results = case.check(*arrays)
    # Results that no odd input reaches are as near as ever.
    if which != 1:
        odd = [
            np.where(np.abs(x) < 10, 0, 1) if i == which else np.ones(x.shape) for i, x in enumerate(arrays)
        ]
        clean = case.exact(*odd)[2 - which] == 0
        np.testing.assert_allclose(results[2 - which][clean], case.exact(*arrays)[2 - which][clean], 0, 2e-4)


def test_the_worst_inputs_keep_the_bound(case, rng):
    """One tap outweighs the others, and the input has steps that are just too low for the guard."""
    x, w, y = case.draw(rng)
    w *= 1e-4
    w[np.arange(len(w)), 0, *rng.integers(3, size=(2, len(w)))] = 1 + rng.random(len(w))
    x[:, 0] = np.sign(x[:, 0]) * (4 + x[:, 0] / 100)
    x *= np.kron(np.where(rng.random((3, 1, 5, 4)) < 0.7, 14, 1), np.ones((5, 5)))[..., :22, :19]
    case.check(x, w, y, units=16 * UNITS)


def test_masks_leave_exact_zeros(case, rng):
    x, w, y = case.draw(rng)
    x[0, :, 5:14, 9:] = y[1, :, :7, 3:12] = 0
    assert not case.check(x, w, y)[2][0, :, 6:13, 10:].any()
    # Masked taps, and a feature that reads one masked channel.
    w[:, :, 1, 1:] = w[:, :, 2] = w[7, 1:] = x[2, 0, 10:, 6] = x[2, 0, 10:, 7] = x[2, 0, 10:, 8] = 0
    x[:, 3, 1:], y[:, 5, 0] = 0, 0
    _, by_w, result = case.ours(x, w, y)
    assert not result[:, :, 0, 0].any()
    assert not result[2, 7, 11:, 7].any()
    assert not by_w[5, 3, 1:].any()


def test_exact_products_give_exact_sums(case, rng):
    x, w, y = (whole(rng, shape) for shape in case.shapes)
    case.check(x * 50, w / 8, y, units=0)
    x, shift = case.draw(rng)[0], np.zeros_like(w)
    shift[np.arange(34), np.arange(34), 0, 1] = 1
    np.testing.assert_array_equal(case.ours(x, shift, y)[2][:, :34, 1:], x[:, :, :-1])


@pytest.mark.parametrize("scales", [(5e37, 1e-3, 1e-4), (1e-3, 5e37, 1e-3), (1e18, 1e18, 1e18), (1e-17,) * 3])
def test_the_range_is_that_of_direct_sums(case, rng, scales):
    case.check(*(x * np.float32(scale) for x, scale in zip(case.draw(rng), scales, strict=True)))


@pytest.mark.parametrize("layouts", LAYOUTS, ids=lambda layouts: layouts[0])
def test_small_images_with_large_kernels(rng, layouts):
    """Their tiles are single results, with no transforms."""
    for size, features in [((3, 3), 210), ((1, 1), 1900)]:
        case = Case((1, 100, 13, 11), (features, 100, *size), layouts, (2, 2))
        x, w, y = (whole(rng, shape) for shape in case.shapes)
        x[0, 2, 1, 1] = np.inf
        case.check(x, w, y, units=0)


def test_lines(rng):
    x, w = rng.standard_normal((2, 301, 64), np.float32), rng.standard_normal((5, 64, 50), np.float32)
    got = tenzr.jit(
        lambda x, w: plax.conv_general_dilated(x, w, (1,), "VALID", None, (3,), ("NWC", "WIO", "NWC"))
    )(x, w)
    exact = np.einsum(
        "nwci,ico->nwo",
        windows(x.transpose(0, 2, 1).astype(float), (2,), (5,), (1,), (3,)).transpose(0, 2, 1, 3),
        w,
    )
    np.testing.assert_allclose(got, exact, rtol=0, atol=2e-4)


@pytest.mark.parametrize(("stride", "taps", "features"), [(64, 256, 1), (16, 37, 3), (9, 4, 2), (2, 4, 20)])
def test_transposed_convolutions_match_pytorch(rng, stride, taps, features):
    import torch

    x, w, edge = whole(rng, (2, 24, 30)), whole(rng, (24, features, taps)), min(taps - 1, 5)
    expected = torch.nn.functional.conv_transpose1d(torch.tensor(x), torch.tensor(w), None, stride, edge)
    options = {"dimension_numbers": ("NCH", "OIH", "NCH"), "transpose_kernel": True}
    got = tenzr.jit(lambda x, w: plax.conv_transpose(x, w, (stride,), [(taps - 1 - edge,) * 2], **options))(
        x, w
    )
    np.testing.assert_array_equal(got, expected.numpy())


SAME_BITS = """
import hashlib, numpy as np, tenzr
rng, digest = np.random.default_rng(0), hashlib.sha256()
for n, c, side in [(1, 96, 8), (3, 40, 45)]:
    x, y = rng.standard_normal((2, n, c, side, side), "f")
    w = rng.standard_normal((c, c, 3, 3), "f")
    x[-1, 0, 40:41, 5] = 1e6
    def both(x, w, y):
        result, pull_back = tenzr.vjp(lambda x, w: tenzr.plax.conv(x, w, (1, 1), "SAME"), x, w)
        return result, *pull_back(y)
    for result in tenzr.jit(both)(x, w, y):
        digest.update(np.asarray(result))
print(digest.hexdigest())
"""


def test_the_number_of_threads_changes_no_bit():
    command = [sys.executable, "-c", SAME_BITS]
    one, five = (subprocess.check_output(command, env=os.environ | {"TENZR_THREADS": n}) for n in "15")
    assert one == five


@pytest.mark.parametrize("layouts", LAYOUTS[:2], ids=lambda layouts: layouts[0])
@pytest.mark.parametrize(("size", "stride"), [(3, 1), (3, 2), (1, 1)])
def test_an_epilogue_sees_each_result_once(rng, layouts, size, stride):
    """Also those that are summed again, because of an odd element or because most of the input is masked."""
    sizes = {"N": 3, "C": 40, "I": 40, "O": 40}
    x, w = (
        rng.standard_normal([sizes.get(a, n) for a in order], np.float32)
        for order, n in zip(layouts, (53, size), strict=False)
    )
    conv = tenzr.jit(lambda x, w: plax.conv_general_dilated(x, w, (stride,) * 2, "SAME", None, None, layouts))
    bias, var = rng.random([2] + [40 if a == "C" else 1 for a in layouts[2]], np.float32)
    other = rng.standard_normal(conv(x, w).shape, np.float32)

    def norm(xp, y, bias, var, other):
        return xp.maximum(y * (1 / xp.sqrt(var + 1)) + bias + other, 0)

    fused = tenzr.jit(lambda x, w, *rest: norm(tenzr.numpy, conv(x, w), *rest))
    x[1, 7, 7, 7], x[2, 20, 30, 0] = 1e9, np.nan
    for given in (x, x * (np.arange(53 * 53 * 40).reshape(x.shape[1:]) % 4000 < 2000)):
        expected = norm(np, np.asarray(conv(given, w)), bias, var, other)
        np.testing.assert_allclose(fused(given, w, bias, var, other), expected, 1e-6, 1e-5)


def test_one_channel_with_few_taps(rng):
    def case(layouts):
        size, strides, dilation, *padding = (
            [int(n) for n in rng.choice(c, 2)]
            for c in ([1, 2, 3, 5], [1, 1, 2, 3, 16], [1, 1, 2], *[[-1, 0, 3]] * 2)
        )
        shapes = (int(rng.integers(1, 4)), 1, 13, 21), (1, 1, *size)
        return convolution(
            rng, *shapes, layouts, strides, padding, (1, 1), dilation, poison=rng.random() < 0.3
        )

    run_all([case(layouts) for layouts in LAYOUTS * 6])
