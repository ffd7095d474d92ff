"""Every primitive's rules, against finite differences, the adjoint identity and loops over lanes."""

import itertools
import re
from pathlib import Path

import numpy as np
import pytest

import tenzr
import tenzr.numpy as tnp
from tenzr import _core, plax, sparse

RNG = np.random.default_rng(0)


def real(*shape, low=-1.0, high=1.0):
    return RNG.uniform(low, high, shape)


def positive(*shape):
    return real(*shape, low=1.2, high=2.5)


def cplx(*shape):
    return real(*shape) + 1j * real(*shape)


def definite(make, n):
    return make(n, n) * 0.3 + 2 * np.diag(np.arange(1.0, n + 1))


def ints(*values):
    return np.array(values)


def conv(strides, padding, *args, **options):
    return lambda x, w: plax.conv_general_dilated(x, w, strides, padding, *args, **options)


def pool(fold, initial, *args):
    return lambda x: plax.reduce_window(x, initial, fold, *args)


def eigh_parts(a):
    v, w = plax.linalg.eigh(a)
    return w, (v * tnp.sin(w)) @ v.mT.conj()


def svd_parts(a):
    u, s, vh = plax.linalg.svd(a, full_matrices=False)
    return s, (u * tnp.sin(s)) @ vh, abs(u) ** 2, abs(vh) ** 2


@tenzr.custom_vjp
def sine(x):
    return tnp.sin(x)


sine.defvjp(lambda x: (sine(x), tnp.cos(x)), lambda slope, ct: (ct * slope,))


@tenzr.custom_jvp
def scaled_exp(x, y):
    return tnp.exp(x) * y


scaled_exp.defjvp(lambda p, t: (scaled_exp(*p), scaled_exp(*p) * t[0] + scaled_exp(p[0], t[1])))


def checked(x):
    tenzr.check(x.sum() < 100, "too large")
    return x * x


def rnn(w, h, xs):
    return plax.scan(lambda h, x: (tnp.tanh(w @ h + x), h * x), h, xs, reverse=True)


def grow(x, rate, **bound):
    return plax.while_loop(lambda x: x.sum() < 20, lambda x: x * rate + tnp.sin(x) / 9, x, **bound)


COO_ROWS, COO_COLUMNS = ints(0, 2, 2, 1), ints(1, 0, 0, 3)
UNARY_COMPLEX = (
    "neg abs sign sqrt rsqrt exp expm1 log log1p sin cos tan asin acos atan sinh cosh tanh".split()
)
UNARY_COMPLEX += ["asinh", "acosh", "atanh"]
UNARY_REAL = (
    UNARY_COMPLEX
    + "floor ceil round cbrt logistic logistic_slope erf erfc erf_inv lgamma digamma is_finite".split()
)
NEEDS_POSITIVE = ("sqrt", "rsqrt", "log", "acosh", "lgamma", "digamma", "cbrt")

CASES = {
    **{
        name: (
            lambda x, name=name: _core.unary(name, x),
            (positive if name in NEEDS_POSITIVE else real)(3) * 0.9,
        )
        for name in UNARY_REAL
    },
    **{
        f"complex {name}": (lambda x, name=name: _core.unary(name, x), cplx(3))
        for name in [*UNARY_COMPLEX, "real", "imag", "conj"]
    },
    **{
        name: (lambda a, b, name=name: _core.binary(name, a, b), positive(2, 3), positive(2, 3))
        for name in "add sub mul div guarded_mul guarded_div rem pow max min atan2 nextafter complex".split()
    },
    **{
        f"complex {name}": (lambda a, b, name=name: _core.binary(name, a, b), cplx(3) + 2, cplx(3))
        for name in ("mul", "div", "pow")
    },
    "inverse power": (lambda x: x**-3, positive(3)),
    "polygamma": (lambda x: plax.polygamma(2.0, x), positive(3)),
    "bits": (
        lambda a, b: (~a & b | a ^ b, plax.population_count(a), plax.clz(a), a << b, a >> b),
        ints(5, 9),
        ints(1, 2),
    ),
    "compare": (lambda a, b: [a == b, a != b, a < b, a <= b, a > b, a >= b], real(3), real(3)),
    "select": (lambda a, b: tnp.where(a > b, a * a, b), real(5), real(5)),
    "convert": (
        lambda a, z: (a.astype(complex) * 0 + a.astype("complex128") * z, a.astype(int)),
        real(3),
        cplx(3),
    ),
    "bitcast": (lambda a: _core.bitcast(a, "uint64"), ints(1, -2)),
    "broadcast": (lambda a, b: a[:, None, :] * b + tnp.arange(4), real(2, 1), real(3, 4)),
    "transpose": (lambda a: a.transpose(2, 0, 1).reshape(4, 6)[::-1], real(2, 3, 4)),
    "slices": (lambda a: (a[1:, ::2], a[0] * a[2], a[:2, :2] + a[1:, 3:]), real(3, 5)),
    "tiles": (lambda a: a[:2, :2] * a[:2, 3:] + a[3:, :2], real(5, 5)),
    "pad": (lambda a, fill: plax.pad(a, fill, [(1, 2, 1), (-1, -2, 2)]), real(3, 4), real()),
    "concatenate": (lambda a, b: tnp.concatenate([a, b, a], axis=1), real(2, 3), real(2, 1)),
    "dynamic_slice": (
        lambda a, i: plax.dynamic_slice(a, (0, i[0], i[1]), (2, 2, 3), mode="clip"),
        real(2, 4, 5),
        ints(1, 4),
    ),
    "dynamic_update_slice": (
        lambda a, u, i: plax.dynamic_update_slice(a, u, (0, i[0], i[1]), mode="clip"),
        *(real(2, 4, 5), real(2, 2, 3), ints(1, 4)),
    ),
    "gather": (
        lambda a, i, j: (a[:, i], a[i % 2, :, j], a[:, i, j]),
        real(2, 4, 5),
        ints(0, 3, 3),
        ints(4, 1, 1),
    ),
    **{
        f"scatter {name}": (
            lambda a, u, i, name=name: getattr(a.at[:, i], name)(u, mode="drop"),
            *(real(2, 4), real(2, 5), ints(0, 3, 3, 9, 0)),
        )
        for name in ("set", "add", "multiply", "min", "max")
    },
    **{
        f"reduce {name}": (lambda a, name=name: getattr(tnp, name)(a, axis=(0, 2)), real(3, 2, 3))
        for name in ("sum", "prod", "max", "min")
    },
    "product with zeros": (lambda a: (tnp.prod(a), tnp.cumprod(a)), np.array([2.0, 0.0, 3.0, 0.0, 5.0])),
    "argmax": (lambda a: a.argmax(1), real(2, 3)),
    **{
        f"{name} {reverse}": (
            lambda a, name=name, reverse=reverse: getattr(plax, name)(a, 1, reverse),
            real(2, 7),
        )
        for name in ("cumsum", "cumprod", "cummax", "cummin")
        for reverse in (False, True)
    },
    "sum pool": (pool(plax.add, 0.0, (2, 3), (2, 1), [(1, 2), (0, 1)], (1, 2), (2, 1)), real(5, 6)),
    "max pool": (pool(plax.max, -np.inf, (3, 2), (2, 2), "SAME"), real(5, 7)),
    "min pool": (pool(plax.min, np.inf, (2, 2), (2, 1), "VALID", None, (1, 2)), real(5, 6)),
    "product pool": (pool(plax.mul, 1.0, (2, 2), (1, 2), "SAME"), real(3, 5)),
    "matmul": (lambda a, b, v: (a @ b, a @ v, v @ b), real(2, 3), real(3, 4), real(3)),
    "dot": (
        lambda a, b: plax.dot_general(a, b, (((3, 0), (0, 2)), ((2,), (1,)))),
        cplx(2, 3, 4, 5),
        cplx(5, 4, 2, 6),
    ),
    "conv": (conv((2, 1), [(1, 2), (-1, 1)], (1, 2), (2, 1)), real(2, 3, 6, 5), real(4, 3, 2, 3)),
    "grouped conv": (
        conv((2,), "SAME", dimension_numbers=("NWC", "WIO", "NWC"), feature_group_count=2),
        *(real(2, 7, 4), real(3, 2, 6)),
    ),
    "batch-grouped conv": (conv((1,), "VALID", batch_group_count=2), real(4, 3, 5), real(6, 3, 2)),
    "sort": (lambda a, b: (tnp.sort(a, axis=0), plax.sort_key_val(a, b)), real(3, 4), real(3, 4)),
    "top_k": (lambda a: plax.top_k(a, 2), real(2, 5)),
    "searchsorted": (lambda a, q: tnp.searchsorted(tnp.sort(a), q), real(5), real(3)),
    "fft": (lambda z: (tnp.fft.fft2(z), tnp.fft.ifft(z)), cplx(3, 4)),
    "rfft": (lambda a: (tnp.fft.rfft2(a), tnp.fft.rfft(a.T)), real(3, 4)),
    "irfft": (lambda z: (tnp.fft.irfft2(z, (3, 4)), tnp.fft.irfft(z, 5)), cplx(3, 3)),
    "random": (
        lambda seed, a: tenzr.random.normal(tenzr.random.key(seed), (3,), "float64") * a,
        np.array(3),
        real(),
    ),
    "barrier": (lambda a, b: plax.optimization_barrier((a * b, b)), real(2), real(2)),
    "stop_gradient": (lambda a: a + plax.stop_gradient(tnp.floor(a)), real(2)),
    "check": (checked, real(3)),
    "callback": (lambda i: tenzr.callback(np.flip, tenzr.ShapeDtypeStruct((2,), "int64"), i), ints(1, 2)),
    "psum": (tenzr.vmap(lambda a: a * plax.psum(a, "i") + plax.pmean(a * a, "i"), axis_name="i"), real(3, 2)),
    "cond": (
        lambda a, b: plax.cond(a.sum() > 0, lambda: tnp.sin(a) @ b, lambda: tnp.exp(b[0])),
        real(2) / 50,
        real(2, 2),
    ),
    "switch": (lambda i, a: plax.switch(i, [tnp.sin, tnp.exp, checked], a), np.array(1), real(2)),
    "scan": (rnn, real(3, 3), real(3), real(4, 3)),
    "nested scan": (
        lambda w, h, xs: plax.scan(lambda h, x: rnn(tnp.sin(w), h, x), h, xs),
        real(2, 2),
        real(2),
        real(2, 3, 2),
    ),
    "fori_loop": (lambda a: plax.fori_loop(1, 4, lambda i, b: b.at[i].set(b[i - 1] * a[i]), a), real(4)),
    "while_loop": (grow, positive(2), positive()),
    "bounded loop": (lambda x, rate: grow(x, rate, max_steps=15), positive(2), positive()),
    "associative_scan": (lambda a: plax.associative_scan(tnp.matmul, a), real(5, 2, 2)),
    "checkpoint": (
        tenzr.checkpoint(lambda w, h, xs: tenzr.checkpoint(rnn)(w * w, h, xs)),
        real(2, 2),
        real(2),
        real(3, 2),
    ),
    "custom_vjp": (lambda a: sine(a * a), real(3)),
    "custom_jvp": (scaled_exp, real(3), real(3)),
    "sparse": (lambda data, x: sparse.COO((3, 4), data, (COO_ROWS, COO_COLUMNS)) @ x, real(4), real(4, 2)),
}
for kind, make in (("", real), ("complex ", cplx)):
    CASES |= {
        f"{kind}cholesky": (plax.linalg.cholesky, definite(make, 3)),
        f"{kind}eigh": (eigh_parts, definite(make, 3)),
        f"{kind}solve": (tnp.linalg.solve, definite(make, 6), make(6, 2)),
        f"{kind}inv": (lambda a: (tnp.linalg.inv(a), tnp.linalg.inv(a[:3, :3])), definite(make, 6)),
        f"{kind}slogdet": (lambda a: (*tnp.linalg.slogdet(a), tnp.linalg.det(a)), definite(make, 5) / 4),
    }
    for lower, unit in itertools.product((False, True), repeat=2):
        options = {"left_side": lower, "lower": lower, "unit_diagonal": unit}
        solve = lambda a, b, options=options: plax.linalg.triangular_solve(a, b, **options)  # noqa: E731
        CASES[f"{kind}triangular_solve {lower} {unit}"] = (solve, definite(make, 3), make(3, 3))
    for shape in ((3, 3), (4, 2), (2, 4)):
        matrix = make(*shape) * 0.3 + np.eye(*shape)[::-1] * np.arange(2, 2 + shape[1]) + np.eye(*shape) * 0.9
        CASES |= {
            f"{kind}lu {shape}": (plax.linalg.lu, matrix),
            f"{kind}qr {shape}": (lambda a: plax.linalg.qr(a, full_matrices=False), matrix),
            f"{kind}pivoted qr {shape}": (
                lambda a: plax.linalg.qr(a, full_matrices=False, pivoting=True),
                matrix,
            ),
            f"{kind}svd {shape}": (svd_parts, matrix),
            f"{kind}singular values {shape}": (lambda a: plax.linalg.svd(a, compute_uv=False), matrix),
        }

FORWARD_ONLY = {"while_loop"}


def leaves(tree):
    return [np.asarray(leaf) for leaf in tenzr.tree.leaves(tree)]


def inexact(x):
    return x.dtype.kind in "fc"


def direction(x, rng):
    noise = rng.standard_normal(x.shape) + (1j * rng.standard_normal(x.shape) if x.dtype.kind == "c" else 0)
    return np.asarray(noise if inexact(x) else np.zeros_like(x))


def pairing(a, b):
    return sum((x * y).sum().real for x, y in zip(leaves(a), leaves(b), strict=True))


def check_derivatives(f, args, rng, reverse):
    tangents = [direction(x, rng) for x in args]
    outputs, found = tenzr.jvp(f, args, tangents)
    step = 1e-6

    def moved(by):
        return leaves(
            f(*(tnp.asarray(x + by * t if inexact(x) else x) for x, t in zip(args, tangents, strict=True)))
        )

    for got, above, below in zip(leaves(found), moved(step), moved(-step), strict=True):
        if inexact(got):
            np.testing.assert_allclose(got, (above - below) / (2 * step), rtol=2e-5, atol=2e-6)
    for got, expected in zip(leaves(tenzr.linearize(f, *args)[1](*tangents)), leaves(found), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-9, atol=1e-11)
    if reverse:
        cotangents = tenzr.tree.map(lambda y: direction(np.asarray(y), rng), outputs)
        pulled = tenzr.vjp(f, *args)[1](cotangents)
        np.testing.assert_allclose(
            pairing(pulled, tangents), pairing(cotangents, found), rtol=1e-9, atol=1e-11
        )


def gradient_of(f):
    def loss(*args):
        return sum(
            tnp.sin(y.real + y.imag).sum()
            for y in tenzr.tree.leaves(f(*args))
            if inexact(np.dtype(y.dtype).type(0))
        )

    return lambda *args: tenzr.grad(loss, [i for i, x in enumerate(args) if np.dtype(x.dtype).kind in "fc"])(
        *args
    )


def differentiable(name):
    f, *args = CASES[name]
    return any(map(inexact, args)) and any(map(inexact, leaves(f(*map(tnp.asarray, args)))))


@pytest.mark.parametrize("name", CASES)
def test_rules(name, rng):
    f, *args = CASES[name]
    if differentiable(name):
        check_derivatives(f, args, rng, name not in FORWARD_ONLY)
        if name not in FORWARD_ONLY:
            check_derivatives(gradient_of(f), args, rng, True)

    def lanes(x):
        return np.stack(
            [x + 0.03 * direction(x, rng) if inexact(x) else np.maximum(x - i, 0) for i in range(3)]
        )

    for axes in list(itertools.product((0, None), repeat=len(args)))[:-1]:
        batch = [x if axis is None else lanes(x) for x, axis in zip(args, axes, strict=True)]
        looped = [
            leaves(
                f(*(tnp.asarray(x if axis is None else x[i]) for x, axis in zip(batch, axes, strict=True)))
            )
            for i in range(3)
        ]
        for got, *expected in zip(leaves(tenzr.vmap(f, axes)(*batch)), *looped, strict=True):
            np.testing.assert_allclose(got, np.stack(expected), rtol=1e-9, atol=1e-11, err_msg=str(axes))
    if differentiable(name):
        check_derivatives(tenzr.vmap(f), [lanes(x) for x in args], rng, name not in FORWARD_ONLY)


@pytest.mark.parametrize("part", range(4))
def test_compiled_gradients_agree_with_eager_ones(part):
    names = [name for name in CASES if name not in FORWARD_ONLY and differentiable(name)][part::4]

    def gradients(arguments):
        return {name: gradient_of(CASES[name][0])(*arguments[name]) for name in names}

    arguments = {name: [tnp.asarray(x) for x in CASES[name][1:]] for name in names}
    eager, compiled = gradients(arguments), tenzr.jit(gradients)(arguments)
    for name in names:
        for got, expected in zip(leaves(compiled[name]), leaves(eager[name]), strict=True):
            np.testing.assert_allclose(got, expected, rtol=1e-8, atol=1e-10, err_msg=name)


def test_the_table_has_every_primitive():
    source = Path(__file__).parent.parent / "crates" / "ir" / "src"
    named = (source / "op.rs").read_text().partition("impl Op {")[2]
    primitives = set(re.findall(r'"(\w+)"', named + (source / "elementwise.rs").read_text()))
    text = " ".join(str(tenzr.make_txpr(f)(*args)) for f, *args in CASES.values())
    # These have no derivative, or no order of their results. tests/test_general_matrices.py has them.
    primitives -= {"eig", "hessenberg", "schur"}
    # Only foreign modules have these. The tests of the reader have them.
    primitives -= {"fma", "entropy"}
    # These appear only inside a derivative or a vmap, after the transforms, or on several devices.
    assert primitives - set(re.findall(r"\w+", text)) <= {
        "transposable",
        "native",
        "shard",
        "constant",
        "psum",
    }
