"""JAX programs for test_jax_platform.py, which runs them all in one process with JAX_PLATFORMS=tenzr."""

import contextlib
import gc
import io
import runpy
import signal
import threading
import weakref
from pathlib import Path

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
import scipy.linalg
import scipy.special
from jax import lax
from jax.experimental import checkify, io_callback
from jax.extend.core import Primitive
from jax.interpreters import mlir


def close(actual, expected, tolerance=1e-4):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def matrices(*shape, dtype=np.float32):
    real, imaginary = np.random.default_rng(0).normal(size=(2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def adjoint(a):
    return np.asarray(a).conj().swapaxes(-1, -2)


def case_every_device_is_ours():
    assert jax.default_backend() == "tenzr" and jax.devices("cpu") == jax.devices()
    assert jnp.ones(2).device.platform == "tenzr"


def case_numpy_reads_in_place_and_donation_spares_it():
    x, step = jnp.arange(5000.0) + 1, jax.jit(lambda x: x * 2, donate_argnums=0)
    address = x.unsafe_buffer_pointer()
    y = step(x)
    assert x.is_deleted() and y.unsafe_buffer_pointer() == address
    view = np.asarray(y)
    assert view.ctypes.data == address
    assert (step(y)[0], view[0]) == (4, 2)


def case_64_bits():
    with jax.enable_x64(True):
        assert jnp.cumsum(jnp.array([2**40, 1]))[1] == 2**40 + 1
        close(jnp.linalg.inv(matrices(4, 4, dtype=float)), np.linalg.inv(matrices(4, 4, dtype=float)), 1e-12)


def case_special_functions():
    x = np.linspace(0.05, 0.95, 7, dtype=np.float32)
    for name in ("gammaln", "digamma", "erfc", "erfinv", "i0e", "ndtri"):
        close(getattr(jax.scipy.special, name)(x), getattr(scipy.special, name)(x))
    close(jax.scipy.special.polygamma(2, x), scipy.special.polygamma(2, x))
    close(lax.cumlogsumexp(x, reverse=True), np.logaddexp.accumulate(x[::-1])[::-1])
    assert (jnp.nextafter(x, 2) == np.nextafter(x, np.float32(2))).all()


def case_short_rows_times_a_vector():
    a, v = matrices(300, 20), matrices(300)
    close(jax.jit(lambda a, v: a @ (v @ a))(a, v) / 300, a @ (v @ a) / 300)


def case_lu_has_lapacks_swaps():
    a = matrices(5, 4)
    factors, swaps, order = lax.linalg.lu(a)
    expected = scipy.linalg.lu_factor(a)
    close(factors, expected[0])
    assert swaps.tolist() == expected[1].tolist()
    close((np.tril(factors, -1) + np.eye(5, 4)) @ np.triu(factors)[:4], a[np.asarray(order)])


def case_eigh_and_svd():
    a = matrices(2, 4, 4, dtype=np.complex64)
    for lower in (True, False):
        values = lax.linalg.eigh(a, lower=lower, symmetrize_input=False)[1]
        close(values, np.linalg.eigvalsh(a, "L" if lower else "U"))
    u, s, vh = map(np.asarray, jnp.linalg.svd(a[:, :3], full_matrices=False))
    close(u * s[:, None] @ vh, a[:, :3])
    close(
        lax.linalg.svd(a, full_matrices=False, compute_uv=False, subset_by_index=(0, 2)),
        np.linalg.svdvals(a)[:, :2],
    )


def case_reflectors_are_lapacks():
    a = matrices(5, 3, dtype=np.complex64)
    packed, scales = jnp.linalg.qr(a, "raw")
    close(packed, np.linalg.qr(a, "raw")[0])
    close(lax.linalg.householder_product(packed.T, scales), np.linalg.qr(a)[0])
    for ours, theirs in zip(jax.scipy.linalg.qr(a, pivoting=True), scipy.linalg.qr(a, pivoting=True)):
        close(ours, theirs)
    c = matrices(3, 2, dtype=np.complex64)
    for ours, theirs in zip(*(lib.linalg.qr_multiply(a, c, "left", True) for lib in (jax.scipy, scipy))):
        close(ours, theirs)
    a = matrices(4, 4, dtype=np.complex64)
    close(jax.scipy.linalg.hessenberg(a), scipy.linalg.hessenberg(a))
    a += adjoint(a)
    for lower in (True, False):
        for ours, theirs in zip(lax.linalg.tridiagonal(a, lower=lower), scipy.linalg.lapack.chetrd(a, lower)):
            close(ours, theirs)


def case_eig_and_schur():
    a = matrices(2, 5, 5)
    values, left, right = map(np.asarray, lax.linalg.eig(a))
    close(a @ right, right * values[:, None])
    close(adjoint(left) @ a, values[..., None] * adjoint(left))
    close(np.linalg.norm(left, axis=1), 1)
    t, z = lax.linalg.schur(a)
    close(z @ t @ adjoint(z), a)


def case_a_tridiagonal_solve_swaps_rows():
    below, diagonal, above = matrices(3, 6)
    diagonal[[0, 3]], b = 0, matrices(6, 2)
    full = np.diag(below[1:], -1) + np.diag(diagonal) + np.diag(above[:-1], 1)
    close(lax.linalg.tridiagonal_solve(below, diagonal, above, b), np.linalg.solve(full, b))


def case_callbacks_run_in_order():
    seen, text = [], io.StringIO()

    def step(total, x):
        jax.debug.print("at {}", x, ordered=True)
        io_callback(lambda x: seen.append(int(x)), None, total, ordered=True)
        return total + jax.pure_callback(lambda x: jnp.square(x), x, x), None

    with contextlib.redirect_stdout(text):
        assert lax.scan(step, 0, jnp.arange(1, 4))[0] == 14
    assert (seen, text.getvalue()) == ([0, 1, 5], "at 1\nat 2\nat 3\n")


def case_a_librarys_primitive_may_call_back():
    def lower(ctx, x):
        types = ctx.avals_in, ctx.avals_out
        return mlir.emit_python_callback(ctx, lambda x: [-x], None, [x], *types, has_side_effect=False)[0]

    for platform in (None, "cpu"):
        primitive = Primitive("negate")
        primitive.def_abstract_eval(lambda x: x)
        mlir.register_lowering(primitive, lower, platform)
        assert jax.jit(primitive.bind)(2.0) == -2


def case_the_narrowest_dtypes_cross_both_ways():
    for dtype in (ml_dtypes.float6_e2m3fn, ml_dtypes.float6_e3m2fn, ml_dtypes.uint1, ml_dtypes.int4):
        x = np.array([1, 0]).astype(dtype)
        y = np.asarray(jax.device_put(x))
        assert y.dtype == dtype and y.tolist() == [1, 0]


def case_a_callback_lives_as_long_as_its_program():
    def compiled():
        function = lambda x: x + 1
        return jax.jit(lambda x: jax.pure_callback(function, x, x)).lower(1.0).compile(), weakref.ref(
            function
        )

    program, function = compiled()
    jax.clear_caches()
    gc.collect()
    assert program(1.0) == 2
    del program
    jax.clear_caches()
    gc.collect()
    assert function() is None


def case_the_cpus_branch_is_the_last_resort():
    assert lax.platform_dependent(2.0, tpu=jnp.square, cpu=jnp.negative) == -2
    assert lax.platform_dependent(2.0, default=jnp.square, cpu=jnp.negative) == 4


def case_errors_name_their_cause():
    x = jnp.ones(2)
    with pytest.raises(jax.errors.JaxRuntimeError, match="ZeroDivisionError"):
        jax.pure_callback(lambda x: 1 // 0, x, x)
    with pytest.raises(jax.errors.JaxRuntimeError, match="Incorrect output shape"):
        jax.pure_callback(lambda x: x[:1], x, x)
    with pytest.raises(jax.errors.JaxRuntimeError, match="UNIMPLEMENTED.*my_kernel"):
        jax.ffi.ffi_call("my_kernel", x)(x)
    error, _ = jax.jit(checkify.checkify(lambda i: x[i], checkify.index_checks))(5)
    assert "index 5 is out of bounds" in error.get()


def case_a_long_run_frees_the_gil_and_stops_at_ctrl_c():
    # Python drops an interrupt that lands in JAX's callback of the garbage collector, so it comes mid-run.
    def endless(x):
        jax.debug.callback(threading.Timer(0.2, signal.raise_signal, [signal.SIGINT]).start)
        return lax.while_loop(lambda x: x < 2, jnp.cos, x)

    # A process that a shell starts in the background ignores the signal.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        try:
            jax.jit(endless)(0.0)
        finally:
            threading.Event().wait(0.01)


def case_export_with_a_symbolic_shape():
    def f(a, key):
        return jnp.linalg.solve(a, jnp.cumsum(jax.random.normal(key, a.shape), 0))

    types = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 3, 3"), np.float32), jax.random.key(0)
    exported = jax.export.export(jax.jit(f))(*types)
    close(exported.call(matrices(2, 3, 3), types[1]), f(matrices(2, 3, 3), types[1]))


def case_the_flax_example_learns():
    with contextlib.redirect_stdout(io.StringIO()) as text:
        runpy.run_path(str(Path(__file__).parents[1] / "examples/flax_on_tenzr.py"), run_name="__main__")
    assert "on tenzr" in text.getvalue() and float(text.getvalue().split()[-1]) > 0.85


def case_sparse():
    from jax.experimental import sparse
    from jax.experimental.sparse.linalg import spsolve

    a, b = np.triu(matrices(4, 4)), matrices(4)
    rows = sparse.BCSR.fromdense(a)
    close(rows @ b, a @ b)
    close(sparse.BCOO.fromdense(a).T @ b, a.T @ b)
    close(spsolve(rows.data, rows.indices, rows.indptr, b), np.linalg.solve(a, b))
