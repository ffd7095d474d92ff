"""Eigenvectors, Schur and Hessenberg forms, pivoted QR and large SVDs, against SciPy and their equations."""

import numpy as np
import pytest
import scipy.linalg

import tenzr
import tenzr.numpy as tnp
from tenzr.plax import linalg
from tenzr.scipy import linalg as ours

each_dtype = pytest.mark.parametrize("dtype", ["float32", "float64", "complex128"])


def draw(rng, shape, dtype="float64"):
    x = rng.standard_normal(shape) + 1j * rng.standard_normal(shape)
    return (x if "complex" in dtype else x.real).astype(dtype)


def close(got, expected, dtype="float64", scale=1):
    np.testing.assert_allclose(got, expected, rtol=0, atol=scale * 2000 * np.finfo(dtype).eps)


def adjoint(x):
    return np.asarray(x).mT.conj()


def awkward(rng, dtype):
    """Random matrices, and ones on which the QR iteration stalls or meets repeated eigenvalues."""
    special = [np.roll(np.eye(5), 1, 0), np.zeros((3, 3)), np.eye(4, k=1), np.eye(4, k=-1), np.ones((6, 6))]
    return [draw(rng, (n, n), dtype) for n in (1, 2, 3, 7, 40)] + [a.astype(dtype) for a in special]


@each_dtype
def test_schur_forms(rng, dtype):
    for a in awkward(rng, dtype):
        for output in "real", "complex":
            t, z = map(np.asarray, ours.schur(a, output))
            close(z @ t @ adjoint(z), a, dtype)
            close(adjoint(z) @ z, np.eye(len(a)), dtype)
            pairs = np.flatnonzero(np.diagonal(t, -1))
            assert not np.tril(t, -2).any() and (t.dtype.kind == "f" or not len(pairs))
            assert all(t[i, i] == t[i + 1, i + 1] and t[i, i + 1] * t[i + 1, i] < 0 for i in pairs)


@each_dtype
def test_eigenvectors_on_both_sides(rng, dtype):
    for a in awkward(rng, dtype):
        w, left, right = map(np.asarray, tenzr.jit(linalg.eig)(a))
        close(a @ right, right * w, dtype)
        close(adjoint(left) @ a, w[:, None] * adjoint(left), dtype, scale=100)
        close(np.linalg.norm([left, right], axis=1), 1, dtype)


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
def test_matrices_that_take_many_shifts_at_once(rng, dtype):
    n = 130
    q, grades = np.linalg.qr(draw(rng, (n, n)))[0], 10.0 ** np.linspace(0, -12, n)
    special = [
        np.roll(np.eye(n), 1, 0),
        np.ones((n, n)),
        np.eye(n, k=1) - np.eye(n, k=-1),
        q @ (np.eye(n) + np.eye(n, k=1)) @ q.T,
        q @ np.kron(np.eye(n // 2), [[1, 2], [-2, 1]]) @ q.T,
        draw(rng, (n, n)) * grades * grades[:, None],
    ]
    for a in draw(rng, (260, 260), dtype), *(a.astype(dtype) for a in special):
        (t, z), (w, v) = map(np.asarray, ours.schur(a)), map(np.asarray, tnp.linalg.eig(a))
        close(z @ t @ adjoint(z), a)
        close(adjoint(z) @ z, np.eye(len(a)))
        close(a @ v, v * w)
        close(np.linalg.norm(v, axis=0), 1)
        assert not np.tril(t, -2).any() and not (np.diagonal(t, -1)[1:] * np.diagonal(t, -1)[:-1]).any()


def test_eigenvalues_of_a_badly_scaled_or_broken_matrix(rng):
    scales, values = 10.0 ** np.arange(0, 30, 6), np.arange(1.0, 6)
    q = np.linalg.qr(draw(rng, (5, 5)))[0]
    a = (q * values) @ q.T * scales[:, None] / scales
    close(np.sort(np.asarray(tnp.linalg.eigvals(a)).real), values)
    assert np.isnan(np.asarray(tnp.linalg.eigvals(np.stack([a, a * np.nan])))).all(-1).tolist() == [
        False,
        True,
    ]


@each_dtype
def test_reflections_are_stored_as_in_lapack(rng, dtype):
    a = draw(rng, (9, 9), dtype)
    for got, expected in zip(ours.hessenberg(a, calc_q=True), scipy.linalg.hessenberg(a, calc_q=True)):
        close(got, expected, dtype)
    reduce = scipy.linalg.get_lapack_funcs("hetrd" if "complex" in dtype else "sytrd", [a])
    a = a + adjoint(a)
    for lower in True, False:
        for got, expected in zip(linalg.tridiagonal(a, lower=lower), reduce(a, lower=lower)):
            close(got, expected, dtype)


@each_dtype
@pytest.mark.parametrize("shape", [(6, 4), (4, 6), (150, 90)])
def test_qr_with_and_without_pivoting(rng, dtype, shape):
    a = draw(rng, shape, dtype)
    for pivoting in True, False:
        options = {"mode": "economic", "pivoting": pivoting}
        for got, expected in zip(ours.qr(a, **options), scipy.linalg.qr(a, **options), strict=True):
            close(got, expected, dtype, scale=10)


def test_square_roots_and_their_derivative(rng):
    a, direction = draw(rng, (2, 5, 5)) + 4 * np.eye(5), draw(rng, (2, 5, 5))
    root, change = map(np.asarray, tenzr.jvp(tenzr.vmap(ours.sqrtm), (a,), (direction,)))
    close(root, [scipy.linalg.sqrtm(x) for x in a])
    close(root @ change + change @ root, direction)
    gradient = tenzr.grad(lambda a: (ours.sqrtm(a).real * direction[0]).sum())(a[0])
    close(scipy.linalg.solve_sylvester(root[0].T, root[0].T, direction[0]), gradient)
    close(tenzr.jit(ours.sqrtm)(np.diag([0.0, 0, -4])), np.diag([0, 0, 2j]))


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("shape", [(150, 150), (130, 180), (600, 70)])
def test_large_svds_of_awkward_matrices(rng, dtype, shape):
    a, k = draw(rng, shape, dtype), min(shape)
    clustered = np.linalg.svd(a, full_matrices=False)
    clustered = clustered.U * np.repeat([1, 1 + 1e-14, 1e-9, 0], -(-k // 4))[:k] @ clustered.Vh
    graded = a * np.logspace(0, -200, shape[1])
    for x in a, graded, clustered, a * 0, np.ones_like(a), np.eye(*shape, k=1, dtype=dtype):
        u, s, vh = map(np.asarray, tnp.linalg.svd(x))
        expected, scale = np.linalg.svdvals(x), max(1, np.linalg.norm(x, 2) / 10)
        close(u[:, :k] * s @ vh[:k], x, scale=scale)
        close(np.stack([s, tnp.linalg.svdvals(x)]), np.stack([expected] * 2), scale=scale)
        close(adjoint(u) @ u, np.eye(len(u)))
        close(vh @ adjoint(vh), np.eye(len(vh)))
