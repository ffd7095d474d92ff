"""Products that compute an operand as they go, products of narrow integers, and epilogues, against NumPy."""

import os
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

import tenzr
import tenzr.numpy as tnp
from tenzr import plax

F32 = np.float32
CODEBOOK = np.linspace(-1, 1, 16, dtype=F32) ** 3


def bytes_of(rng, shape, dtype=np.uint8):
    return rng.integers(256, size=shape, dtype=np.uint8).view(dtype)


def scales(rng, *shape, dtype=F32):
    return rng.uniform(0.01, 0.02, shape).astype(dtype)


def grouped(values, scale):
    return (values.reshape(*scale.shape[:2], -1) * scale).reshape(len(values), -1)


# By name: the arguments that stand for an [a, b] matrix, and the way to expand them. `b` is a multiple of 64.
FORMATS = {
    "bfloat16": (
        lambda r, a, b: [r.normal(size=(a, b)).astype(ml_dtypes.bfloat16)],
        lambda xp, w: w.astype(F32),
    ),
    "float32": (lambda r, a, b: [r.normal(size=(a, b - 3)).astype(F32)], lambda xp, w: w),
    "row_scales": (
        lambda r, a, b: [bytes_of(r, (a, b - 1), np.int8), scales(r, a, 1)],
        lambda xp, q, s: q.astype(F32) * s,
    ),
    "column_scales": (
        lambda r, a, b: [bytes_of(r, (a, b + 5), np.int8), scales(r, b + 5)],
        lambda xp, q, s: q.astype(F32) * s,
    ),
    "zero_points": (
        lambda r, a, b: [
            bytes_of(r, (a, b)),
            bytes_of(r, (a, b // 64, 1)),
            scales(r, a, b // 64, 1, dtype=np.float16),
        ],
        lambda xp, q, z, s: ((q.reshape(len(q), -1, 64).astype(np.int32) - z).astype(F32) * s).reshape(
            q.shape
        ),
    ),
    "row_groups": (
        lambda r, a, b: [bytes_of(r, (a // 8, 8, b), np.int8), scales(r, a // 8, 1, b)],
        lambda xp, q, s: (q.astype(F32) * s).reshape(-1, q.shape[-1]),
    ),
    "in_bfloat16": (
        lambda r, a, b: [bytes_of(r, (a, b), np.int8), scales(r, a, 1, dtype=ml_dtypes.bfloat16)],
        lambda xp, q, s: (q.astype(s.dtype) * s).astype(F32),
    ),
    "int4": (
        lambda r, a, b: [r.integers(-8, 8, (a, b)).astype(ml_dtypes.int4), scales(r, a, b // 32, 1)],
        lambda xp, q, s: grouped(q.astype(F32), s),
    ),
    "halves": (
        lambda r, a, b: [bytes_of(r, (a, b // 32, 16)), scales(r, a, b // 32, 1)],
        lambda xp, q, s: grouped(xp.concatenate([q & 15, q >> 4], -1).astype(F32) - 8, s),
    ),
    "interleaved": (
        lambda r, a, b: [bytes_of(r, (a, b // 2), np.int8), scales(r, a, b // 64, 1)],
        lambda xp, q, s: grouped(xp.stack([q << 4 >> 4, q >> 4], -1).astype(F32), s),
    ),
    "interleaved_rows": (
        lambda r, a, b: [bytes_of(r, (a // 2, b)), scales(r, b)],
        lambda xp, q, s: xp.stack([q % 16, q // 16], 1).reshape(-1, q.shape[1]).astype(F32) * s,
    ),
    "curved_nibbles": (
        lambda r, a, b: [bytes_of(r, (a, b)), scales(r, a, 1)],
        lambda xp, q, s: (
            xp.where(q & 15 > 9, xp.maximum((q & 15).astype(F32), s * 700), -s)
            * (100 // ((q >> 4).astype(np.int32) + 3)).astype(F32)
        ),
    ),
    "words": (
        lambda r, a, b: [bytes_of(r, (a, b // 2), np.int32), scales(r, a, b // 64, 1)],
        lambda xp, q, s: grouped((q[..., None] >> 4 * xp.arange(8, dtype=np.int32) & 15).astype(F32), s),
    ),
    "codebook": (
        lambda r, a, b: [bytes_of(r, (a, b)), CODEBOOK, scales(r, a, b // 64, 1)],
        lambda xp, q, table, s: grouped(table[q & 15], s),
    ),
    "float8": (
        lambda r, a, b: [r.normal(size=(a, b)).astype(ml_dtypes.float8_e4m3fn), scales(r, 1)],
        lambda xp, q, s: q.astype(F32) * s,
    ),
    "joined": (
        lambda r, a, b: [bytes_of(r, (3, a, b), np.int8), bytes_of(r, (b, 9), np.int8)],
        lambda xp, q, more: xp.concatenate([q[1], more.T, q[2, ::-2]]).astype(F32) / 64,
    ),
    "padded": (
        lambda r, a, b: [bytes_of(r, (a, b))],
        lambda xp, q: xp.pad(1 / (q.astype(F32) + 1), ((1, 2), (0, 3))),
    ),
    "masked": (
        lambda r, a, b: [r.normal(size=(a, b)).astype(F32), r.random((a, b)) < 0.5],
        lambda xp, w, m: xp.where(m, w, 0),
    ),
    "float64": (
        lambda r, a, b: [bytes_of(r, (a, b + 1), np.int8), scales(r, a, 1, dtype=float)],
        lambda xp, q, s: q.astype(float) * s,
    ),
}


def assert_product(ours, x, w):
    x, w = x.astype(float), w.astype(float)
    assert np.all(abs(np.asarray(ours) - x @ w) <= 16 * np.finfo(ours.dtype).eps * (abs(x) @ abs(w)))


def kernels(f, *args):
    """The top-level lines of the tuned program that call a kernel."""
    return [line for line in f.lower(*args).as_text("tuned").splitlines() if "native[" in line]


@pytest.mark.parametrize("name", FORMATS)
def test_a_product_computes_its_operand(name):
    (make, expand), rng = FORMATS[name], np.random.default_rng(len(name))
    for rows, transposed in [
        (1, False),
        (1, True),
        *zip(rng.integers(2, 13, 2), (0, 1)),
        (37, False),
        (50, True),
    ]:
        args = make(rng, 8 * rng.integers(20, 60), 64 * rng.integers(2, 9))
        orient = lambda w, transposed=transposed: w.T if transposed else w
        w = orient(expand(np, *args))
        x = rng.normal(size=(rows, len(w))).astype(w.dtype)
        f = tenzr.jit(lambda x, *args, orient=orient: x @ orient(expand(tnp, *args)))
        assert_product(f(x, *args), x, w)
        assert name == "masked" or ["product" in line for line in kernels(f, x, *args)] == [True]


@pytest.mark.parametrize(
    "name",
    [name for name in dir(ml_dtypes) if name.startswith(("float", "int", "uint")) and hasattr(tnp, name)],
)
def test_every_value_of_a_packed_dtype_is_read_as_ml_dtypes_reads_it(name):
    dtype = getattr(ml_dtypes, name)
    bits = (ml_dtypes.finfo if "float" in name else ml_dtypes.iinfo)(dtype).bits
    q = (np.arange(1 << 14) % (1 << bits)).astype(np.uint8).view(dtype).reshape(1, -1)
    for rows in (1, 20):
        ours = tenzr.jit(lambda x, q: x @ q.astype(F32))(np.ones((rows, 1), F32), q)
        np.testing.assert_array_equal(ours[0], q[0].astype(F32))


@pytest.mark.parametrize("seed", range(int(os.environ.get("TENZR_TEST_SEEDS", 40))))
def test_random_contractions_of_random_views_are_exact(seed):
    rng = np.random.default_rng(seed)
    pick = lambda *options: options[rng.integers(len(options))]
    order = lambda axes: "".join(rng.permutation(list(axes)))
    sizes = {
        "b": pick(1, 2, 5),
        "k": pick(7, 16, 33, 64, 300),
        "l": pick(1, 2, 3, 8),
        "m": pick(1, 1, 3, 5, 8, 11, 20),
    }
    sizes |= {"r": pick(1, 1, 2), "o": pick(1, 4, 17, 32)}
    sizes["n"] = 20_000 * pick(1, 3, 9) // np.prod([sizes[axis] for axis in "bklo"]) + pick(1, 2, 8)
    own, other, result = order("bklno"), order("bklmr"), order("bmnor")
    shape, axis, dtype = (
        [sizes[name] for name in own],
        rng.integers(5),
        pick(F32, F32, float, np.int32, np.uint32),
    )
    q = rng.integers(0, 99, shape).astype(pick(np.int8, np.uint8, np.int16, ml_dtypes.bfloat16))
    scale = rng.integers(1, 4, [pick(1, n) for n in shape]).astype(pick(np.uint8, np.float16))
    x, cut = rng.integers(0, 3, [sizes[name] for name in other]).astype(dtype), rng.integers(shape[axis])
    view = pick(
        lambda xp, w: w,
        lambda xp, w: w,
        lambda xp, w: xp.flip(w, axis),
        lambda xp, w: xp.roll(w, cut, axis),
        lambda xp, w: w.reshape(shape[::-1]).T,
        lambda xp, w: w + xp.arange(shape[-1], dtype=dtype) % 2,
    )
    program = lambda xp, x, q, scale: (x, view(xp, q.astype(dtype) * scale.astype(dtype)))
    ours = tenzr.jit(lambda *args: tnp.einsum(f"{other},{own}->{result}", *program(tnp, *args)))(x, q, scale)
    np.testing.assert_array_equal(
        ours, np.einsum(f"{other},{own}->{result}", *program(np, x, q, scale), optimize=True)
    )


@pytest.mark.parametrize("name", ["in_bfloat16", "float32"])
def test_a_computed_bfloat16_operand_meets_bfloat16_rows(name):
    (make, expand), rng = FORMATS[name], np.random.default_rng(4)
    args, narrow = make(rng, 331, 576), lambda x: x.astype(ml_dtypes.bfloat16)
    w = narrow(expand(np, *args)).T
    x = narrow(rng.normal(size=(45, len(w))))
    f = tenzr.jit(lambda x, *args: tnp.matmul(x, narrow(expand(tnp, *args)).T, preferred_element_type=F32))
    assert_product(f(x, *args), x, w)
    assert f.lower(x, *args).compile().memory["temporaries"] < w.size


def test_infinities_and_nans_reach_only_their_own_results():
    rng = np.random.default_rng(0)
    q, x = bytes_of(rng, (203, 301), np.int8) | 1, rng.normal(size=(3, 301)).astype(F32)
    q[7, 300], x[2, 5] = 0, np.nan
    f = tenzr.jit(lambda x, q: x @ (1 / q.astype(F32)).T)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(f(x, q), x @ (1 / q.astype(F32)).T, atol=1e-4)


@pytest.mark.parametrize("size", [1, 5, 8, 13, 16, 21, 32])
def test_small_tables_are_read_in_registers(size):
    rng = np.random.default_rng(size)
    table, indices = rng.normal(size=size).astype(F32), rng.integers(-3, size + 3, 1001).astype(np.int8)
    f = tenzr.jit(lambda table, indices: 2 * table[tnp.clip(indices, 0, size - 1)])
    np.testing.assert_array_equal(f(table, indices), 2 * table.take(indices, mode="clip"))


def test_heads_that_lie_between_positions_are_streamed():
    rng = np.random.default_rng(1)
    q, k = (
        rng.normal(size=(2, 5, 3, 40)).astype(F32),
        rng.normal(size=(2, 203, 5, 40)).astype(ml_dtypes.bfloat16),
    )
    scores = lambda xp, q, k: xp.einsum("bhgd,bthd->bhgt", q, k.astype(F32))
    attend = lambda xp, q, k: xp.einsum("bhgt,bthd->bhgd", xp.tanh(scores(xp, q, k)), k.astype(F32))
    np.testing.assert_allclose(tenzr.jit(lambda q, k: attend(tnp, q, k))(q, k), attend(np, q, k), atol=1e-3)


def test_grouped_queries_read_a_cache_that_is_not_repeated():
    rng = np.random.default_rng(1)
    q, k = rng.normal(size=(2, 6, 1, 48)).astype(F32), rng.normal(size=(2, 2, 333, 48)).astype(F32)
    attend = lambda xp, q, k: xp.tanh(q @ xp.repeat(k, 3, 1).swapaxes(2, 3)) @ xp.repeat(k, 3, 1)
    f = tenzr.jit(lambda q, k: attend(tnp, q, k))
    np.testing.assert_allclose(f(q, k), attend(np, q, k), atol=1e-3)
    assert f.lower(q, k).compile().memory["temporaries"] < k.nbytes


def test_no_expanded_matrix_is_stored_by_a_loop_or_a_lookup():
    rng = np.random.default_rng(2)
    make, expand = FORMATS["halves"]
    args, tokens = make(rng, 512, 512), np.int32([[3, 500]])
    stack = [np.stack([x, x[::-1]]) for x in args]

    def model(xp, args, stack, loop, scan):
        x = loop(lambda x: xp.tanh(x @ expand(xp, *args).T), expand(xp, *args)[tokens][0])
        return scan(lambda x, layer: xp.tanh(x @ expand(xp, *layer)) / 4, x, stack)

    loop = lambda body, x: plax.fori_loop(0, 2, lambda _, x: body(x), x)
    scan = lambda body, x, stack: plax.scan(lambda x, layer: (body(x, layer), None), x, stack)[0]
    f = tenzr.jit(lambda args, stack: model(tnp, args, stack, loop, scan))
    both = lambda body, x, stack: body(body(x, [a[0] for a in stack]), [a[1] for a in stack])
    np.testing.assert_allclose(
        f(args, stack), model(np, args, stack, lambda body, x: body(body(x)), both), atol=1e-5
    )
    assert f.lower(args, stack).compile().memory["temporaries"] < args[0].nbytes / 2


@pytest.mark.parametrize("dtypes", ["bb", "Bb", "bB", "BB", "hh", "hB", "bi"])
def test_products_of_narrow_integers_are_exact(dtypes):
    rng = np.random.default_rng(ord(dtypes[0]))
    for m, k, n in [(1, 515, 130), (5, 3, 70), (67, 131, 45), (30, 1100, 99), (200, 33, 1)]:
        a, b = (
            rng.integers(-(1 << 15), 1 << 15, shape).astype(dtype)
            for shape, dtype in zip([(m, k), (k, n)], dtypes)
        )
        expected, wide = a.astype(np.int32) @ b.astype(np.int32), lambda x: x.astype(np.int32)
        np.testing.assert_array_equal(tenzr.jit(lambda a, b, wide=wide: wide(a) @ wide(b))(a, b), expected)
        flipped = tenzr.jit(lambda a, b, wide=wide: (wide(a.T) @ wide(b.T)).T)(a.T.copy(), b.T.copy())
        np.testing.assert_array_equal(flipped, expected.T)
        np.testing.assert_array_equal(tenzr.jit(tnp.matmul)(a, b), a @ b)
        np.testing.assert_array_equal(tnp.matmul(a, b), a @ b)


EPILOGUES = {
    "in_place": lambda xp, y, row, full: xp.maximum(y + row, 0),
    "residual": lambda xp, y, row, full: y * row + full,
    "kept": lambda xp, y, row, full: (xp.tanh(y), y),
    "narrowed": lambda xp, y, row, full: (y + row).astype(np.float16),
    "several": lambda xp, y, row, full: (y > row, y * 2, y - full),
    "transposed": lambda xp, y, row, full: y.swapaxes(0, 1) * 2 + row,
    "shifted": lambda xp, y, row, full: y + y[::-1],
    "counted": lambda xp, y, row, full: y * xp.arange(y.shape[1], dtype=F32)[:, None],
}


@pytest.mark.parametrize("name", EPILOGUES)
@pytest.mark.parametrize("sizes", [(3, 101, 700, 250), (2, 1500, 9, 33), (40, 50, 20, 40)])
def test_an_epilogue_sees_each_result_once(name, sizes):
    (batch, m, k, n), rng = sizes, np.random.default_rng(3)
    shapes = [(batch, m, k), (batch, k, n) if batch > 3 else (k, n), (n,), (batch, m, n)]
    args = [rng.integers(-3, 4, shape).astype(F32) for shape in shapes]
    program = lambda xp, a, b, *rest: EPILOGUES[name](xp, a @ b, *rest)
    f = tenzr.jit(lambda *args: program(tnp, *args))
    for ours, expected in zip(tenzr.tree.leaves(f(*args)), tenzr.tree.leaves(program(np, *args))):
        np.testing.assert_allclose(ours, expected, rtol=1e-6)
    # The region lies within the product's kernel, and so is indented further.
    outermost = [line for line in kernels(f, *args) if not line.startswith("    ")]
    assert name in ("shifted", "transposed") or ["product" in line for line in outermost] == [True]


PROGRAM = """
import hashlib, numpy as np, tenzr
rng, digest = np.random.default_rng(0), hashlib.sha1()
for rows, k, n in [(1, 1700, 1100), (6, 300, 700), (40, 500, 900)]:
    x, q = rng.normal(size=(rows, k)).astype("f"), rng.integers(-99, 99, (k, n), "b")
    for f, w in [(lambda x, q: x @ (q / 3), q), (lambda x, q: x @ (q / 3).T, q.T.copy())]:
        y = np.asarray(tenzr.jit(f)(x, w))
        np.testing.assert_allclose(y, x @ (q / 3), atol=1e-2)
        digest.update(y.tobytes())
print(digest.hexdigest())
"""


def test_the_threads_change_no_bit_and_every_instruction_set_is_right():
    def run(**settings):
        command = [sys.executable, "-c", PROGRAM]
        return subprocess.run(command, env=os.environ | settings, check=True, stdout=subprocess.PIPE).stdout

    assert run(TENZR_THREADS="1") == run(TENZR_THREADS="7")
    assert run(TENZR_SIMD="avx2") and run(TENZR_SIMD="scalar")
