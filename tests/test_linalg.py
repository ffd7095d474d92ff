"""`tenzr.numpy.linalg`, `tenzr.numpy.fft` and `tenzr.scipy.linalg`, against NumPy and SciPy."""

from types import SimpleNamespace

import numpy as np
import pytest
import scipy.fft
import scipy.linalg

import tenzr
import tenzr.numpy as tnp

OURS = SimpleNamespace(np=tnp, la=tnp.linalg, fft=tnp.fft, sp=tenzr.scipy.linalg)
THEIRS = SimpleNamespace(np=np, la=np.linalg, fft=np.fft, sp=scipy.linalg)


def draw(shapes, dtype="float64"):
    rng = np.random.default_rng(1)
    parts = [rng.normal(size=(2, *shape)) for shape in shapes]
    return [np.asarray(re + 1j * im if "complex" in dtype else re, dtype) for re, im in parts]


def assert_same(found, expected, tolerance=1e-9):
    found, expected = tenzr.tree.leaves(found), tenzr.tree.leaves(expected)
    for x, y in zip(found, map(np.asarray, expected), strict=True):
        assert x.shape == y.shape and x.dtype.kind == y.dtype.kind
        scale = np.abs(y[np.isfinite(y)]).max(initial=1)
        np.testing.assert_allclose(x, y, rtol=tolerance, atol=tolerance * scale)


def adjoint(a):
    return a.mT.conj()


def definite(m, a):
    return a @ adjoint(a) + m.np.eye(a.shape[-2], dtype=a.dtype)


def square_systems(m, a, b):
    spd = definite(m, a)
    return (
        (m.la.solve(a, b), m.la.solve(a, b[0, :, 0]), m.la.solve(a[0], b), m.la.inv(a)),
        (m.la.det(a), *m.la.slogdet(a), m.la.cholesky(spd), m.la.cholesky(spd, upper=True)),
    )


def factors(m, a):
    """Products of the factors that do not depend on their signs."""
    (q, r), (u, s, vh) = m.la.qr(a), m.la.svd(a, full_matrices=False)
    w, v = m.la.eigh(definite(m, a[..., :3, :]))
    return q @ r, abs(r), s, (u * s[..., None, :] ** 2) @ vh, w, abs(v), m.la.svdvals(a), m.la.pinv(a)


def norms(m, a):
    return (
        [m.la.norm(a, p, 1) for p in (None, 1, 3, -1, 0.5, np.inf, -np.inf)],
        [m.la.norm(a, p, (2, 0), True) for p in (None, "fro", "nuc", 1, -1, 2, -2, np.inf, -np.inf)],
        [m.la.cond(a[:, :, :3], p) for p in (None, -2, 1, "fro")],
        (m.la.norm(a), m.la.vector_norm(a, axis=(0, 2), keepdims=True, ord=4), m.la.matrix_norm(a)),
    )


def products(m, a, b):
    return (
        [m.la.matrix_power(a, n) for n in (0, 1, 6, -3)],
        (m.la.multi_dot([b[0], a, b.T, b, a[0]]), m.la.multi_dot([a, b.T]), m.la.outer(a[0], b[:, 0])),
        (m.la.cross(b, a[0]), m.la.trace(b, offset=-1), m.la.diagonal(b, offset=1), m.la.vecdot(b, a[0])),
    )


def tensors(m, a, b):
    return m.la.tensorinv(a), m.la.tensorsolve(a, b), m.la.tensorsolve(a.transpose(2, 0, 1), b, axes=(0,))


def least_squares(m, a, b):
    return m.la.lstsq(a, b), m.la.lstsq(a, b[:, 0]), m.la.lstsq(a.T, b[:3])[0], m.la.matrix_rank(a @ a.T)


def eigenvalues(m, a):
    w, v = m.la.eig(a)
    triangles = [m.la.eigvalsh(a, side) for side in "LU"]
    return m.np.sort(abs(w)), abs(v) @ abs(w), m.la.svd(a + adjoint(a), hermitian=True).S, triangles


def scipy_solvers(m, a, b):
    spd = definite(m, a)
    return (
        [m.sp.solve_triangular(a, b, trans, lower) for trans in "NTC" for lower in (False, True)],
        [m.sp.cho_solve(m.sp.cho_factor(spd, lower), b[:, 0]) for lower in (False, True)],
        [m.sp.lu_solve(m.sp.lu_factor(a), b, trans) for trans in range(3)],
        [m.sp.solve(spd, b, assume_a=kind) for kind in ("gen", "sym", "her", "pos")],
        (m.sp.solve_triangular(a, b, unit_diagonal=True), m.sp.cholesky(spd)),
    )


def scipy_factors(m, a, b):
    lower, upper = m.sp.lu(b, permute_l=True)
    w, v = m.sp.eigh(a + adjoint(a), definite(m, a))
    return (
        (
            lower @ upper,
            m.sp.polar(b),
            m.sp.polar(b, "left")[1],
            w,
            abs(v),
            abs(m.sp.qr(b, mode="economic")[1]),
        ),
        (m.sp.expm(a / 50), m.sp.expm(a * 3), m.sp.block_diag(a, b[0], b), m.sp.toeplitz(a[0], b[0])),
    )


def transforms(m, x):
    real = x.real
    return (
        (m.fft.fft(x), m.fft.ifft(x, 9, 0, "ortho"), m.fft.fftn(x), m.fft.ifft2(x, (2, 7), norm="forward")),
        (m.fft.rfft(real, 4), m.fft.irfft(x), m.fft.irfft(x, 5, 1), m.fft.rfftn(real, axes=(2, 0))),
        (
            m.fft.irfftn(x),
            m.fft.rfftn(real),
            m.fft.hfft(x, norm="ortho"),
            m.fft.hfft(x, 7),
            m.fft.ihfft(real),
        ),
        (m.fft.fftshift(x), m.fft.ifftshift(x, axes=1), m.fft.irfft2(x, (-1, 3))),
    )


CASES = [
    *[(square_systems, [(2, n, n), (2, n, 2)]) for n in (1, 2, 3, 7)],
    (factors, [(2, 5, 3)]),
    (factors, [(3, 6)]),
    (norms, [(2, 3, 4)]),
    (products, [(3, 3), (5, 3)]),
    (tensors, [(2, 3, 6), (2, 3)]),
    (least_squares, [(6, 3), (6, 2)]),
    (eigenvalues, [(4, 4)]),
    (scipy_solvers, [(5, 5), (5, 2)]),
    (scipy_factors, [(5, 5), (5, 3)]),
    (transforms, [(2, 3, 4, 5)]),
]
cases = pytest.mark.parametrize("case, shapes", CASES, ids=[f"{f.__name__}{s[0]}" for f, s in CASES])


@cases
@pytest.mark.parametrize("dtype", ["float32", "float64", "complex64", "complex128"])
def test_eager(case, shapes, dtype):
    args = draw(shapes, dtype)
    found = case(OURS, *map(tnp.asarray, args))
    assert_same(found, case(THEIRS, *args), 1e-9 if np.finfo(dtype).bits == 64 else 1e-3)
    assert {tnp.finfo(x).bits for x in tenzr.tree.leaves(found) if x.dtype.kind in "fc"} == {
        np.finfo(dtype).bits
    }


@cases
def test_jitted(case, shapes):
    args = draw(shapes)
    assert_same(tenzr.jit(lambda *xs: case(OURS, *xs))(*args), case(THEIRS, *args))


def scalar(m, case):
    def loss(*args):
        leaves = [x.ravel() for x in tenzr.tree.leaves(case(m, *args)) if x.dtype.kind in "fc"]
        return sum((m.np.arctan(x.real + 2 * x.imag) * np.cos(np.arange(x.size))).sum() for x in leaves)

    return loss


@cases
@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_gradient_matches_differences_of_the_reference(case, shapes, dtype):
    args, step = draw(shapes, dtype), 1e-6
    directions = [np.roll(x, 1) / 3 for x in args]
    up, down = [scalar(THEIRS, case)(*[x + h * d for x, d in zip(args, directions)]) for h in (step, -step)]
    gradients = tenzr.grad(scalar(OURS, case), range(len(args)))(*args)
    slope = sum((np.asarray(g) * d).real.sum() for g, d in zip(gradients, directions))
    assert slope == pytest.approx((up - down) / (2 * step), rel=1e-4)


@pytest.mark.parametrize("n", [3, 6])
def test_second_derivatives_of_solve_and_det(n):
    a, b, direction = draw([(n, n), (n,), (n, n)])
    gradient = tenzr.grad(lambda a: tnp.linalg.solve(a, b) @ b + tnp.linalg.det(a) + tnp.linalg.slogdet(a)[1])
    expected = (gradient(a + 1e-6 * direction) - gradient(a - 1e-6 * direction)) / 2e-6
    assert_same(tenzr.jit(tenzr.grad(lambda a: (gradient(a) * direction).sum()))(a), expected, 1e-5)


@pytest.mark.parametrize("n", [2, 3, 6])
def test_det_has_a_gradient_at_singular_matrices(n):
    (a,) = draw([(n, n)])
    a[:, 0] = 0
    minor = lambda i, j: np.linalg.det(np.delete(np.delete(a, i, 0), j, 1)) * (-1) ** (i + j)
    expected = np.array([[minor(i, j) for j in range(n)] for i in range(n)])
    assert_same(tenzr.grad(tnp.linalg.det)(a), expected)


def test_pinv_and_lstsq_have_gradients_at_repeated_singular_values():
    assert_same(tenzr.grad(lambda a: tnp.linalg.pinv(a).sum())(np.eye(3)), -np.ones((3, 3)))
    assert_same(tenzr.grad(lambda a: tnp.linalg.lstsq(a, np.ones(3))[0].sum())(np.eye(3)), -np.ones((3, 3)))


@pytest.mark.parametrize("n", [1, 3, 5])
def test_tiny_matrices_in_loops_are_unrolled(n):
    def f(a):
        return tnp.linalg.inv(a), tenzr.plax.linalg.lu(a), tnp.linalg.cholesky(a @ a.T)

    rng = np.random.default_rng(0)
    needs_pivots = [rng.permutation(np.eye(n)) + 1e-18 * rng.normal(size=(n, n)) for _ in range(9)]
    a = np.stack([*needs_pivots, *rng.normal(size=(9, n, n)), np.ones((n, n)), np.zeros((n, n))])
    # The carry makes each step depend on the last, so that the steps cannot become one batch.
    looped = tenzr.jit(lambda a: tenzr.plax.scan(lambda c, x: (c * c, f(c * x)), a[9, 0, 0] ** 0, a)[1])
    assert_same(looped(a), tenzr.vmap(f)(a), 1e-7)
    assert "cholesky" not in looped.lower(a).as_text("tuned")


@pytest.mark.parametrize("wrap", [lambda f: f, tenzr.jit], ids=["eager", "jit"])
@pytest.mark.parametrize("n", [3, 6])
def test_bad_matrices_give_no_numbers(wrap, n):
    def f(a):
        la = tnp.linalg
        return (
            la.inv(a),
            la.cholesky(a),
            la.det(a),
            la.slogdet(a),
            la.cond(a, 1),
            la.det(a.at[1, 0].set(np.nan)),
        )

    inverse, factor, determinant, logarithm, condition, poisoned = wrap(f)(tnp.ones((n, n)))
    assert not np.isfinite(inverse).any() and np.isnan(np.diagonal(factor)).all() and np.isnan(poisoned)
    assert (determinant, *logarithm, condition) == (0, 0, -np.inf, np.inf)


def test_lu_and_its_pivots_are_lapacks():
    for a in draw([(5, 5), (3, 6), (6, 3)]):
        assert_same(OURS.sp.lu(a), scipy.linalg.lu(a))
        assert_same(OURS.sp.lu_factor(a), scipy.linalg.lu_factor(a))


@pytest.mark.parametrize("shape", [(0, 0), (0, 3, 3), (2, 0, 0)])
def test_empty_matrices(shape):
    def f(la, a):
        return (
            la.inv(a),
            la.det(a),
            la.solve(a, a),
            la.cholesky(a),
            la.eigh(a),
            la.svd(a),
            la.qr(a),
            la.pinv(a),
        )

    assert_same(f(tnp.linalg, np.zeros(shape)), f(np.linalg, np.zeros(shape)))


def test_integers_and_narrow_floats():
    assert tnp.linalg.inv([[2, 0], [0, 4]]).dtype == tenzr.float32
    assert tnp.linalg.norm(tnp.full(4, 300, tenzr.float16)).item() == 600
    assert tnp.linalg.det(tnp.eye(5, dtype=tenzr.bfloat16)).dtype == tenzr.bfloat16
    assert tnp.fft.fft([1, 2]).dtype == tenzr.complex64


@pytest.mark.parametrize("n", [1, 6, 7])
def test_frequencies(n):
    assert_same(tnp.fft.fftfreq(n, 0.1, dtype="float64"), np.fft.fftfreq(n, 0.1))
    assert_same(tnp.fft.rfftfreq(n), np.fft.rfftfreq(n), 1e-6)


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda x: tnp.linalg.inv(x), r"square matrices.*\(2, 3\)"),
        (lambda x: tnp.linalg.solve(x @ x.T, x[0]), "right side"),
        (lambda x: tnp.linalg.qr(x[0]), "needs matrices"),
        (lambda x: tnp.linalg.norm(x, 3), "order of a matrix norm"),
        (lambda x: tnp.fft.fft(x, 0), "at least one point"),
        (lambda x: tnp.fft.fft(x, norm="unit"), "norm must be"),
        (lambda x: tnp.fft.rfft(x * 1j), "real signal"),
    ],
)
def test_errors(call, message):
    with pytest.raises(ValueError, match=message):
        call(tnp.ones((2, 3)))


@pytest.mark.parametrize(("length", "dtype"), [(1 << 21, "complex128"), (2051 * 2053, "complex64")])
def test_a_long_fourier_transform_takes_two_passes(length, dtype, rng):
    x = rng.standard_normal(2 * length, np.finfo(dtype).dtype).view(dtype)
    ours, expected = tnp.fft.fft(x), scipy.fft.fft(x.astype(complex))
    bound = 30 * np.finfo(dtype).eps
    assert abs(np.asarray(ours) - expected).max() < bound * np.sqrt(length)
    assert abs(np.asarray(tnp.fft.ifft(ours)) - x).max() < 2 * bound
