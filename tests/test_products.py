"""Products, convolutions and pooling against NumPy and PyTorch.

Operands hold small whole numbers, so every order of summation gives the same, exact result.
"""

import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import tenzr
from tenzr import numpy as tnp
from tenzr import plax

SEED = int(os.environ.get("TENZR_TEST_SEED", "0"))


def whole(rng, shape, dtype=np.float32):
    values = rng.integers(-3, 4, shape)
    return (values + 1j * rng.integers(-3, 4, shape) if np.dtype(dtype).kind == "c" else values).astype(dtype)


def run_all(cases):
    """Compiles all `(function, arguments, expected)` as one program, and checks each result."""
    functions, arguments, _ = zip(*cases, strict=True)
    results = tenzr.jit(lambda every: [f(*args) for f, args in zip(functions, every, strict=True)])(arguments)
    for index, (got, (_, args, expected)) in enumerate(zip(results, cases, strict=True)):
        assert got.dtype == expected.dtype
        np.testing.assert_array_equal(got, expected, f"case {index}: {[a.shape for a in args]}", strict=True)


def contraction(rng, spec, sizes, dtype=np.float32):
    args = [whole(rng, [sizes[letter] for letter in term], dtype) for term in spec.split("->")[0].split(",")]
    wide = np.complex128 if np.dtype(dtype).kind == "c" else np.float64
    expected = np.einsum(spec, *(a.astype(wide) for a in args), optimize=True)
    expected = expected.astype(np.int64) if np.dtype(dtype).kind in "iu" else expected
    return lambda a, b: tnp.einsum(spec, a, b), args, np.asarray(expected).astype(dtype)


def random_contraction(rng, dtype):
    batch, rows, cols, depth = (
        letters[: rng.choice([0, 1, 1, 1, 2])] for letters in ("ab", "cd", "ef", "gh")
    )
    sizes = {letter: int(rng.choice([1, 2, 3, 5, 7, 16, 17, 33, 65, 130])) for letter in "abcdefgh"}
    while np.prod([sizes[letter] for letter in batch + rows + cols + depth]) > 600_000:
        sizes[rng.choice(list(sizes))] = 3

    def shuffled(letters):
        return "".join(rng.permutation(list(letters)))

    spec = (
        f"{shuffled(batch + rows + depth)},{shuffled(batch + depth + cols)}->{shuffled(batch + rows + cols)}"
    )
    return contraction(rng, spec, sizes, dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float64, ml_dtypes.bfloat16, np.float16, np.complex64])
def test_kernels_take_any_layout(dtype):
    rng = np.random.default_rng(SEED)
    run_all([random_contraction(rng, dtype) for _ in range(60 if dtype == np.float32 else 20)])


@pytest.mark.parametrize("dtype", [np.float32, np.float64, ml_dtypes.bfloat16])
def test_kernels_cover_every_regime(dtype):
    rng = np.random.default_rng(SEED)
    shapes = [(1, 301, 1100, 270), (1, 1, 700, 900), (1, 3, 500, 333), (1, 20, 400, 777), (1, 700, 300, 1)]
    shapes += [
        (1, 1, 70_001, 1),
        (1, 9, 10_001, 21),
        (501, 3, 3, 3),
        (300, 9, 8, 17),
        (1, 900, 200, 3),
        (700, 1, 50, 1),
        (333, 7, 6, 1),
        (1203, 4, 4, 4),
        (3001, 1, 3, 1),
        (1, 999, 3, 2),
        (1, 333, 1, 222),
    ]
    layouts = ["bmk,bkn->bmn", "bmk,bnk->bmn", "bkm,bkn->bmn"]
    run_all(
        [contraction(rng, spec, dict(zip("bmkn", n, strict=True)), dtype) for n in shapes for spec in layouts]
    )


def test_kernels_read_views():
    rng = np.random.default_rng(SEED)
    a, b = whole(rng, (70, 90)), whole(rng, (90, 130))
    functions = [
        lambda _, a, b: a[3:60:2, 5:85] @ b[5:85, 1::3],
        lambda _, a, b: a[::-1, ::-1] @ b[:, ::-1],
        lambda _, a, b: a.T.reshape(70, 90) @ b,
        lambda _, a, b: (a @ b).reshape(7, 10, 2, 65).transpose(2, 0, 3, 1),
        lambda _, a, b: a @ a.T,
        lambda xp, a, b: xp.broadcast_to(a[0], (40, 90)) @ b,
        lambda xp, a, b: xp.broadcast_to(a[:, :1], (70, 90)) @ b,
        lambda xp, a, b: a.reshape(5, 14, 90) @ xp.broadcast_to(b, (5, 90, 130)),
    ]
    run_all([(lambda a, b, f=f: f(tnp, a, b), (a, b), f(np, a, b)) for f in functions])


@pytest.mark.parametrize(
    "dtype", [np.int8, np.uint16, np.int32, np.int64, np.complex128, ml_dtypes.float8_e4m3fn]
)
def test_other_dtypes_eagerly_and_compiled(dtype):
    rng = np.random.default_rng(SEED)
    cases = [
        contraction(rng, spec, {"m": m, "k": k, "n": n}, dtype)
        for spec in ("mk,nk->mn", "mk,kn->mn")
        for m, k, n in [(2, 3, 19), (23, 41, 150), (131, 135, 37), (4, 0, 19)]
    ]
    run_all(cases)
    for f, args, expected in cases:
        np.testing.assert_array_equal(f(*map(tenzr.array, args)), expected)


def test_integers_wrap(rng):
    for dtype in (np.int8, np.uint32, np.int64):
        a, b = (rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, (30, 30), dtype) for _ in range(2))
        np.testing.assert_array_equal(tenzr.jit(tnp.matmul)(a, b), a @ b)
        np.testing.assert_array_equal(tenzr.array(a[:3]) @ tenzr.array(b[:, :3]), a[:3] @ b[:, :3])


@pytest.mark.parametrize("dtype", [np.float32, ml_dtypes.bfloat16])
def test_kernels_keep_nans_infinities_and_subnormals(dtype):
    rng = np.random.default_rng(SEED)
    a, b = whole(rng, (37, 45)), whole(rng, (45, 71))
    tiny = a * np.float32(2.0**-130)
    a[3, 44], a[36, 0], b[7, 70] = np.nan, np.inf, -np.inf
    cases = []
    for left, right in [(a, b), (a[3:5], b), (a, b[:, 70:]), (tiny, whole(rng, (45, 71)))]:
        with np.errstate(invalid="ignore"):
            expected = (left[:, :, None] * right).sum(1).astype(dtype).astype(np.float32)
        cases.append(
            (lambda a, b: (a @ b).astype("float32"), (left.astype(dtype), right.astype(dtype)), expected)
        )
    run_all(cases)


def spread(x, axes, dilation, padding, fill):
    """`x` with holes between its elements and padding around them, along `axes`."""
    for axis, step, (low, high) in zip(axes, dilation, padding, strict=True):
        x = np.moveaxis(x, axis, 0)
        wide = np.full(((len(x) - 1) * step + 1 + max(low, 0) + max(high, 0), *x.shape[1:]), fill, x.dtype)
        wide[max(low, 0) :: step][: len(x)] = x
        x = np.moveaxis(wide[max(-low, 0) : len(wide) - max(-high, 0)], 0, axis)
    return x


def windows(x, axes, size, strides, dilation):
    """A view with one more axis for each of `axes`, over the window's taps."""
    reach = [(n - 1) * step + 1 for n, step in zip(size, dilation, strict=True)]
    view = np.lib.stride_tricks.sliding_window_view(x, reach, axes)
    return view[(..., *(slice(None, None, step) for step in (*strides, *dilation)))]


def convolution(
    rng, x_shape, w_shape, layouts, strides, padding, base, dilation, features=1, batches=1, poison=False
):
    """A case from shapes in the order NCHW and OIHW."""
    x, w = whole(rng, x_shape), whole(rng, w_shape)
    if poison:
        w[0, 0, 0, 0] = np.inf
    taps = windows(spread(x, (2, 3), base, padding, 0), (2, 3), w_shape[2:], strides, dilation)
    parts = np.split(taps, features, 1) if features > 1 else np.split(taps, batches, 0)
    pairs = zip(parts, np.split(w, features * batches), strict=True)
    with np.errstate(invalid="ignore"):
        expected = np.concatenate(
            [np.einsum("nchwij,ocij->nohw", *pair, optimize=not poison) for pair in pairs], 1
        )
    arranged = [
        np.ascontiguousarray(np.einsum(f"{order}->{layout}", array))
        for array, order, layout in zip((x, w, expected), ("NCHW", "OIHW", "NCHW"), layouts, strict=True)
    ]

    def f(x, w):
        return plax.conv_general_dilated(x, w, strides, padding, base, dilation, layouts, features, batches)

    return f, arranged[:2], arranged[2]


LAYOUTS = [
    ("NHWC", "HWIO", "NHWC"),
    ("NCHW", "OIHW", "NCHW"),
    ("CHWN", "IHWO", "HWNC"),
    ("WNCH", "OHWI", "CHNW"),
]


def random_convolution(rng, scale):
    def pair(*choices):
        return [int(n) for n in rng.choice(choices, 2)]

    groups = int(rng.choice([1, 1, 2, 19]))
    features, batches = (groups, 1) if rng.random() < 0.6 else (1, groups)
    inputs, outputs = pair(1, 2) if groups == 19 else pair(1, 3, scale + 1)
    x_shape = [batches * int(rng.integers(1, 3)), inputs * features, *pair(9, 9 + scale)]
    w_shape = [outputs * groups, inputs, *pair(1, 2, 3, 4)]
    padding = [tuple(pair(-1, 0, 1, 1, 3)) for _ in range(2)]
    sliding = pair(1, 1, 2, 3), padding, pair(1, 1, 2, 3), pair(1, 1, 2)
    return convolution(rng, x_shape, w_shape, LAYOUTS[rng.integers(4)], *sliding, features, batches)


def test_kernels_convolve_with_any_attributes():
    rng = np.random.default_rng(SEED)
    run_all([random_convolution(rng, 17) for _ in range(50)])
    for f, args, expected in (random_convolution(rng, 1) for _ in range(30)):
        np.testing.assert_array_equal(f(*map(tenzr.array, args)), expected)


@pytest.mark.parametrize(
    ("narrow", "wide"),
    [
        ("int8", "int32"),
        ("int8", "int8"),
        ("int16", "int32"),
        ("int32", "int32"),
        ("int8", "int64"),
        ("bfloat16", "float32"),
    ],
)
def test_kernels_convolve_other_types(narrow, wide):
    rng, cases = np.random.default_rng(SEED + len(narrow + wide)), []
    for f, args, expected in (random_convolution(rng, 34) for _ in range(16)):
        widened = lambda x, w, f=f: f(x.astype(wide), w.astype(wide))
        cases.append((widened, [x.astype(narrow) for x in args], expected.astype(int).astype(wide)))
    run_all(cases)
    for f, args, expected in cases[:4]:
        np.testing.assert_array_equal(f(*map(tenzr.array, args)), expected)


@pytest.mark.parametrize("terms", [256, 257, 300])
def test_small_products_of_the_largest_bytes_are_exact(terms):
    a = np.full((9, 3, terms), 255, np.uint8)
    f = tenzr.jit(lambda a: tnp.einsum("bik,bjk->bij", a, a, preferred_element_type="int32"))
    np.testing.assert_array_equal(f(a), np.full((9, 3, 3), 255 * 255 * terms))


@pytest.mark.parametrize("poison", [False, True])
def test_kernels_convolve_large_images_without_a_padded_copy(poison):
    rng = np.random.default_rng(SEED)
    same, ones = [(1, 1), (1, 1)], (1, 1)
    run_all(
        [
            convolution(
                rng, (4, 40, 37, 41), (40, 1, 3, 3), LAYOUTS[0], ones, same, ones, ones, 40, 1, poison
            ),
            convolution(
                rng, (4, 40, 37, 41), (9, 40, 3, 3), LAYOUTS[0], (2, 2), same, ones, ones, 1, 1, poison
            ),
            convolution(
                rng, (40, 4, 37, 41), (40, 4, 37, 41), LAYOUTS[2], ones, same, ones, ones, 1, 40, poison
            ),
        ]
    )


def pooling(rng, dtype):
    rank = rng.integers(1, 5)
    shape = [int(n) for n in rng.integers(8, [9000, 110, 35, 15][rank - 1], rank)]
    size, strides, dilation = (
        [int(n) for n in rng.choice(c, rank)] for c in ([1, 1, 2, 3], [1, 1, 2, 3], [1, 1, 2])
    )
    padding = [tuple(int(n) for n in rng.choice([-1, 0, 0, 0, 1, 4], 2)) for _ in shape]
    if rng.random() < 0.4:
        size[-1], strides[-1], padding[-1] = 1, 1, (0, 0)
    base = [1] * rank if rng.random() < 0.8 else [2] * rank
    folds = [(tnp.add, np.sum, 0.0), (tnp.maximum, np.max, -np.inf), (tnp.minimum, np.min, np.inf)]
    op, fold, identity = folds[rng.integers(3)]
    x = whole(rng, shape, dtype)
    x.flat[rng.integers(x.size, size=3)] = np.nan
    axes = tuple(range(rank))
    expected = fold(
        windows(spread(x, axes, base, padding, identity), axes, size, strides, dilation),
        tuple(range(-rank, 0)),
    )
    return (
        lambda x: plax.reduce_window(x, identity, op, size, strides, padding, base, dilation),
        (x,),
        expected,
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64, np.float16])
def test_kernels_pool(dtype):
    rng = np.random.default_rng(SEED)
    cases = [pooling(rng, dtype) for _ in range(25 if dtype == np.float32 else 6)]
    run_all(cases)
    for f, (x,), expected in cases[:6]:
        np.testing.assert_array_equal(f(tenzr.array(x)), expected)


@pytest.mark.parametrize(("groups", "stride"), [(1, 1), (1, 2), (24, 1), (24, 2), (3, 1)])
def test_convolution_gradients_match_pytorch(rng, groups, stride):
    import torch

    x, w = whole(rng, (3, 24, 21, 19)), whole(rng, (24, 24 // groups, 3, 3))

    def loss(x, w):
        return (
            plax.conv_general_dilated(x, w, (stride,) * 2, [(1, 1)] * 2, feature_group_count=groups) ** 2
        ).sum()

    theirs = [torch.tensor(a, requires_grad=True) for a in (x, w)]
    (torch.nn.functional.conv2d(*theirs, stride=stride, padding=1, groups=groups) ** 2).sum().backward()
    for got, expected in zip(tenzr.jit(tenzr.grad(loss, (0, 1)))(x, w), theirs, strict=True):
        np.testing.assert_allclose(got, expected.grad.numpy(), atol=1e-6 * float(expected.grad.abs().max()))


SAME_BITS = """
import hashlib, numpy as np, tenzr
rng, digest = np.random.default_rng(0), hashlib.sha256()
for m, k, n in [(200, 700, 300), (1, 2000, 500), (7, 30000, 9)]:
    digest.update(np.asarray(tenzr.jit(lambda a, b: a @ b)(rng.random((m, k), "f"), rng.random((k, n), "f"))))
print(digest.hexdigest())
"""


def test_the_number_of_threads_changes_no_bit():
    def digest(threads):
        return subprocess.check_output(
            [sys.executable, "-c", SAME_BITS], env=os.environ | {"TENZR_THREADS": threads}
        )

    assert digest("1") == digest("5")


@pytest.mark.parametrize("simd", ["avx2", "scalar"])
def test_narrower_instruction_sets(simd):
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-qx",
        "-p",
        "no:cacheprovider",
        __file__,
        "-k",
        "test_kernels",
    ]
    done = subprocess.run(
        command, env=os.environ | {"TENZR_SIMD": simd}, capture_output=True, text=True, check=False
    )
    assert done.returncode == 0, done.stdout[-4000:]
