"""Loops that are compiled to machine code, against the same steps run one by one from Python."""

import functools

import ml_dtypes
import numpy as np
import pytest

import tenzr
import tenzr.numpy as tnp
from tenzr import _core, plax, random


def compiled(f, *args):
    return tenzr.jit(f)(*args)


def stepwise(body, carry, xs):
    ys = []
    for row in zip(*map(tnp.asarray, xs), strict=True):
        with tenzr.disable_jit():
            carry, y = body(carry, row)
        ys.append(y)
    return carry, tenzr.tree.map(lambda *rows: tnp.stack(rows), *ys)


def agree(body, carry, *xs, tolerance=0.0):
    carry = tenzr.tree.map(tnp.asarray, carry)
    found = compiled(lambda carry, xs: plax.scan(body, carry, xs), carry, xs)
    pairs = zip(tenzr.tree.leaves(found), tenzr.tree.leaves(stepwise(body, carry, xs)), strict=True)
    for i, (got, expected) in enumerate(pairs):
        np.testing.assert_allclose(got, expected, rtol=tolerance, atol=tolerance, err_msg=str(i), strict=True)
        if not tolerance:
            np.testing.assert_array_equal(got, expected, err_msg=str(i))


REAL = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float32 float64".split()


@pytest.mark.parametrize("dtype", REAL)
def test_scalar_ops_on_special_values(dtype):
    kind = np.dtype(dtype).kind
    if kind == "f":
        values, unary = (
            [0.0, -0.0, 2.5, -3.5, 1e-40, 3e30, np.inf, -np.inf, np.nan],
            "neg abs floor ceil round sqrt sign",
        )
        binary = "add sub mul div rem max min"
    elif kind == "b":
        values, unary, binary = [False, True], "not", "and or xor max min"
    else:
        info = np.iinfo(dtype)
        values = [0, 1, 7, info.bits, info.max, info.min, -1 if info.min else info.max - 1]
        unary, binary = "neg not clz", "add sub mul div rem max min and or xor shift_left shift_right"
    a, b = (grid.ravel() for grid in np.meshgrid(*[np.array(values, dtype)] * 2))

    def body(stays, row):
        x, y = tnp.where(stays, row[0], row[1]), row[1]
        results = [_core.unary(name, x) for name in unary.split()] + [
            _core.binary(name, x, y) for name in binary.split()
        ]
        results += [x.astype(other) for other in REAL] + [x == y, x != y, x < y, x <= y, x > y, x >= y]
        results += [tnp.stack([x, y, x]).argmax(), tnp.stack([y, x]).argmin(), tnp.stack([x, y]).max()]
        return stays | (x == y), results + [
            tnp.signbit(r) & (r == 0) for r in results if r.dtype == dtype and kind == "f"
        ]

    agree(body, True, a, b)


@pytest.mark.parametrize("width", [2, 5, 40, 300])
def test_arrays_in_registers_and_in_memory(width, rng):
    weights = tnp.asarray(rng.standard_normal((width, width)) / width)

    def body(carry, row):
        a, b, key = carry
        key, own = random.split(key)
        h = tnp.tanh(weights @ a + tnp.sin(row[0])) + tnp.exp(-b * b) * random.uniform(own, (), "float64")
        return (b, h, key), (a, h.sum(), tnp.pad(h[::-2], 1), (1 + h * h) ** -1.5)

    start = rng.standard_normal(width), rng.standard_normal(width), random.key(0)
    agree(body, start, rng.standard_normal((6, width)), tolerance=1e-12)


@pytest.mark.parametrize("size", [4, 500])
def test_updates_see_the_old_values(size, rng):
    def body(carry, row):
        (x, table), (i, j) = carry, row
        swapped = x.at[i].set(x[j]).at[j].set(x[i])
        table = plax.cond(
            i > j,
            lambda: table.at[i].add(x[i]),
            lambda: table.at[tnp.stack([j, j, size + i]), 1].multiply(2.0, mode="drop"),
        )
        table = plax.fori_loop(0, j % 3, lambda k, table: table.at[k, 0].add(swapped[k]), table)
        return (swapped, table), (x[i], table[j], plax.dynamic_slice(x, (i,), (2,), mode="clip"))

    start = rng.standard_normal(size), rng.standard_normal((size, 3))
    agree(body, start, *rng.integers(0, size, (2, 30)))


def test_inputs_are_not_overwritten():
    x = tnp.zeros(100) + 1
    doubled, same = compiled(lambda x: (plax.fori_loop(1, 100, lambda i, y: y.at[i].add(x[i - 1]), x), x), x)
    assert (doubled.sum(), same.sum(), x.sum()) == (199, 100, 100)


def test_a_failed_check_stops_the_loop():
    def chase(links):
        return plax.while_loop(lambda i: i != 0, lambda i: links[links[i]], 1)

    assert compiled(chase, np.array([0, 2, 0])) == 0
    with pytest.raises(IndexError, match=r"77.*test_compiled_loops\.py"):
        compiled(chase, np.array([0, 77, 1])).item()


def test_row_work_leaves_the_loop(rng):
    w, xs = rng.standard_normal((3, 50)), rng.standard_normal((9, 3))
    text = tenzr.jit(lambda w, xs: plax.map(lambda x: tnp.sin(x @ w), xs)).lower(w, xs).as_text("tuned")
    assert "scan" not in text
    agree(lambda h, row: (tnp.tanh(h + row[0] @ w), tnp.exp(row[0])), np.zeros(50), xs, tolerance=1e-12)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_scalar_has_the_same_bits_in_a_loop(dtype, rng):
    names = "sin cos tan exp expm1 log log1p tanh logistic erf cbrt rsqrt asin atan sinh lgamma".split()
    special = [0.0, -0.0, 1e-40, 1e-310, 88.9, -104.0, 709.9, 2e5, 3e30, np.inf, -np.inf, np.nan]
    xs = np.concatenate([special, rng.standard_normal(40) * 10.0 ** rng.integers(-2, 3, 40)]).astype(dtype)

    def body(stays, row):
        x, y = tnp.where(stays, row[0], row[1]), row[1]
        pairs = [_core.binary(name, x, y) for name in ("pow", "atan2", "rem")]
        return stays | (x == y), [_core.unary(name, x) for name in names] + pairs

    agree(body, True, xs, xs[::-1])


MASKS = {
    "below": lambda k, j: k < j,
    "after": lambda k, j: j <= k + 2,
    "band": lambda k, j: (k >= j - 9) & (k <= j),
    "outside": lambda k, j: ~(k > j - 9) | (k > j),
    "one": lambda k, j: k != j,
}


@pytest.mark.parametrize("mask", MASKS.values(), ids=MASKS)
@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
def test_masks_change_no_result(mask, dtype, rng):
    """Small whole numbers make every order of a sum exact. What is masked out may still be a NaN."""
    n, table = 37, rng.integers(-3, 4, (37, 37)).astype(dtype)
    if dtype != "int32":
        table[5, 30], table[11, 2] = np.inf, -0.0

    def body(a, row):
        (j, i), k = row, tnp.arange(n)
        taken, line, column = mask(k, j), tnp.asarray(table)[i], a[:, i]
        found = tnp.where(taken, line, 0) @ column, tnp.where(taken, column, 0) @ line
        found += tnp.where(taken, line, 1).sum(), tnp.where(taken, line, -9).max()
        a = a.at[i].set(tnp.where(taken, (a[i] + column) % 5, a[i]))
        return tnp.where(taken[:, None], -a, a), found

    bounds = np.array([-(2**62), -20, -1, 0, 1, 2, 7, 8, 9, 20, 35, 36, 37, 38, 50, 2**62])
    agree(body, rng.integers(-3, 4, (n, n)).astype(dtype), bounds, np.array([5, 11, 3, 36] * 4))


@pytest.mark.parametrize("dtype", ["float32", "complex64", "complex128", "bfloat16", "int8", "uint64"])
@pytest.mark.parametrize("rows", [3, 21, 700])
def test_columns_and_swapped_carries(dtype, rows, rng):
    def body(carry, row):
        (a, b, c), (j,) = carry, row
        a = a.at[:, j].set(a[:, j - 1] * b[::-1, j] + a[:, j - 2])
        return (b, a, (c[:, :3].T @ c[:, :3])[0, 1] * 0 + c[::-1]), a[1]

    start = tuple(tnp.asarray(rng.integers(0, 2, (rows, 6))).astype(dtype) for _ in range(3))
    found = compiled(lambda carry, js: plax.scan(body, carry, (js,)), start, np.arange(13) % 6)
    expected = stepwise(body, start, [np.arange(13) % 6])
    assert all(map(tnp.array_equal, tenzr.tree.leaves(found), tenzr.tree.leaves(expected)))


def test_small_scatters(rng):
    def body(table, row):
        at, values = row
        table = table.at[at[0], :, at[1]].add(values, mode="drop")
        return table.at[:, at[1]].set(values[0, 0], mode="drop"), table[0]

    at = rng.integers(-7, 7, (20, 2, 3))
    agree(body, np.zeros((5, 4, 6)), at, rng.integers(0, 9, (20, 3, 4)).astype(float))


def test_a_callback_in_a_loop_keeps_its_order_and_its_error():
    seen = []

    def note(i):
        seen.append(int(i))
        if i == 70:
            raise KeyError("seventy")

    def step(i, x):
        plax.cond(i % 35 == 0, lambda: tenzr.debug.callback(note, i), lambda: None)
        return x + i

    with pytest.raises(KeyError, match="seventy"):
        compiled(lambda x: plax.fori_loop(0, 200, step, x), 0).item()
    assert seen == [0, 35, 70]


@pytest.mark.parametrize("dtype", ["float32", "int64", "bool"])
def test_small_gathers_scans_and_searches(dtype, rng):
    table = rng.integers(-3, 4, (6, 3, 11)).astype(dtype)
    if dtype == "float32":
        table[:, 1, 4] = np.nan
    edges = tnp.sort(tnp.asarray(table[0, 1]))

    def body(i, row):
        rows, at = row[0][(i + tnp.arange(3)) % 3], row[1] + i
        found = [tnp.searchsorted(edges, rows[:2], side=side) for side in ("left", "right")]
        found += [tnp.take(rows, at, axis=1, mode="clip"), tnp.cumsum(rows, 1), tnp.cumprod(rows, 0)]
        return i + 1, [*found, plax.cummax(rows * 1, 1, reverse=True)]

    agree(body, 0, table, rng.integers(-9, 15, (6, 2)))


@pytest.mark.parametrize("back", [0, 1, 2])
def test_a_step_reads_what_earlier_ones_wrote(back, rng):
    def f(a, n):
        step = lambda j, a: a.at[1, j // 2].set(a[1, j // 2 - back] * 0.5 + a[0, 0] + a[1, j % 3])
        return plax.fori_loop(0, 60, step, plax.fori_loop(3, n, step, a))

    a = rng.standard_normal((2, 30))
    with tenzr.disable_jit():
        expected = f(tnp.asarray(a), 41)
    np.testing.assert_array_equal(compiled(f, a, np.int64(41)), expected)


def test_a_loop_never_starts_after_a_failed_check():
    def f(x, i):
        return x[i] + plax.while_loop(lambda k: k != 3, lambda k: (k + 1) % 4 + i // 9 * 4, i)

    with pytest.raises(IndexError, match="index 9"):
        compiled(f, np.ones(4), np.int64(9)).item()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_narrow_floats_convert_as_in_numpy(dtype):
    every = np.arange(1 << 16, dtype=np.uint16).view(dtype)
    wide = every.astype(np.float32)
    # Each tie between two neighbours, and the floats on either side of it.
    ties = (wide / 2 + np.roll(wide, -1) / 2).view(np.uint32)
    singles = np.concatenate([ties - 1, ties, ties + 1, np.float32([65520, 7e4, 3.4e38]).view(np.uint32)])

    def converted(xs, to):
        step = lambda stays, x: (~stays, tnp.where(stays, x, x[::-1])[0].astype(to))
        return np.asarray(compiled(lambda xs: plax.scan(step, tnp.asarray(True), xs)[1], np.c_[xs, xs]))

    for xs, to in ((every, np.float32), (singles.view(np.float32), dtype)):
        got, expected = converted(xs, to).astype(float), xs.astype(to).astype(float)
        np.testing.assert_array_equal(got, expected)
        np.testing.assert_array_equal(np.signbit(got), np.signbit(expected))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("n", [5, 7, 9, 12, 19, 33, 70])
def test_small_arrays_pass_between_tiles_and_scalars(n, dtype, rng):
    moves = tnp.asarray(rng.standard_normal((n, n)).astype(dtype))

    def body(score, row):
        options = score[:, None] + moves
        best = tnp.tanh(options.max(axis=0)) + row[0]
        score = best.at[1].set(best[0] * best[-1]) + tnp.exp(-options * options).sum(axis=0) / n
        return score, (options.argmax(axis=0), options.min(axis=1), score[2])

    agree(body, np.zeros(n, dtype), rng.standard_normal((70, n)).astype(dtype), tolerance=1e-4)


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", "float16"])
def test_fixed_indices_into_a_narrow_table(dtype, rng):
    table, sources = rng.integers(-3, 3, 30).astype(dtype), rng.integers(-30, 30, (30, 11))

    def f(table, sources, length=70):
        step = lambda table, _: (table[sources][:, 3], (table[::-1][sources] * tnp.float64(2)).sum(axis=1))
        return plax.scan(step, table, None, length=length)[1]

    expected, state = [], table
    for _ in range(70):
        expected.append((state[::-1][sources] * np.float64(2)).sum(axis=1))
        state = state[sources][:, 3]
    np.testing.assert_array_equal(compiled(f, table, sources), expected)
    sources[4, 5], sources[9, 0] = 41, -77
    with pytest.raises(IndexError, match="index 41 "):
        np.asarray(compiled(f, table, sources))
    assert compiled(lambda *args: f(*args, length=0), table, sources).shape == (0, 30)


@pytest.mark.parametrize("width", [(), (3,)])
def test_many_short_rows_are_scattered(width, rng):
    to, weights = rng.integers(-50, 50, 2000), rng.standard_normal((2000, *width))
    body = lambda x, row: (0.1 * x.at[to].add(weights * row[0]).at[to[::2]].max(weights[1::2]), x[0])
    agree(body, np.zeros((50, *width)), rng.standard_normal(70), tolerance=1e-12)


@pytest.mark.parametrize("shape", [(40, 3), (131, 9), (700, 32)])
def test_thin_matrices_in_nested_loops(shape, rng):
    x, other = rng.standard_normal((2, *shape)) / shape[0] ** 0.5

    def f(xp, loop, x, other):
        inner = lambda _, w: xp.tanh(x @ w) @ x + other[3] + (other @ w).sum()
        outer = lambda _, w: xp.cos(loop(0, 5, inner, w) + x.T @ (x @ w))
        return loop(0, 20, outer, xp.ones_like(x[0]))

    by_hand = lambda start, stop, body, w: functools.reduce(lambda w, i: body(i, w), range(start, stop), w)
    got = compiled(lambda *args: f(tnp, plax.fori_loop, *args), 0.1 * x, 0.01 * other)
    np.testing.assert_allclose(got, f(np, by_hand, 0.1 * x, 0.01 * other), rtol=1e-11)


@pytest.mark.parametrize("batch", [(), (2,)])
def test_a_tiny_system_with_many_sides(batch, rng):
    body = lambda b, row: (tnp.linalg.solve(row[0] + 5 * np.eye(4), b) + 1, b.sum())
    agree(
        body, rng.standard_normal((*batch, 4, 11)), rng.standard_normal((70, *batch, 4, 4)), tolerance=1e-11
    )
