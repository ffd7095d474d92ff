"""StableHLO that JAX no longer writes, or that has effects: einsum, async ops, transfers and `rng`."""

import jax
import numpy as np
import pytest
from processes import run

import tenzr
import tenzr.numpy as tnp


def tensor(x):
    return f"tensor<{''.join(f'{n}x' for n in np.shape(x))}{x.dtype.kind}{8 * x.itemsize}>"


def single(op, attributes, args, result):
    names, types = [f"%a{i}" for i in range(len(args))], list(map(tensor, args))
    return f"""func.func @main({", ".join(map(": ".join, zip(names, types)))}) -> {tensor(result)} {{
      %0 = "stablehlo.{op}"({", ".join(names)}) {{{attributes}}} : ({", ".join(types)}) -> {tensor(result)}
      return %0 : {tensor(result)}
    }}"""


@pytest.mark.parametrize(
    "equation",
    "ab,bc->ca bij,bjk->kbi a,b->ab aab,bc->c ab,cd->b ...ab,...b->a... ,a->a ab->ba aba->b aa->a".split(),
)
def test_einsum(rng, equation):
    sides = equation.split("->")[0].replace("...", "yz").split(",")
    args = [rng.integers(-9, 9, [2 + ord(letter) % 3 for letter in side]) for side in sides]
    expected = np.asarray(np.einsum(equation, *args))
    op = "einsum" if len(args) == 2 else "unary_einsum"
    got = tenzr.compile(single(op, f'einsum_config = "{equation}"', args, expected))(*args)
    np.testing.assert_array_equal(got, expected)


def test_einsum_sums_in_its_result_type():
    x = np.ones(200, np.int8)
    assert tenzr.compile(single("unary_einsum", 'einsum_config = "a->"', [x], np.int32(0)))(x) == 200


@pytest.mark.parametrize("equation", ["ab,bc", "ab,bc->ad", "abc,bc->ab", "ab->ab", "ab,bc->aa", "a1,bc->ac"])
def test_a_bad_equation_is_refused(equation):
    x = np.ones((2, 2))
    with pytest.raises(ValueError, match="stablehlo.einsum at line 2"):
        tenzr.compile(single("einsum", f'einsum_config = "{equation}"', [x, x], x))


def test_torch_index_select(rng):
    x, i = rng.normal(size=(2, 3, 5, 4)), rng.integers(0, 5, (2, 6, 7))
    expected = np.stack([np.take(x, i, 1) for x, i in zip(x, i)])
    module = single("torch_index_select", "dim = 2 : i64, batch_dims = 1 : i64", [x, i], expected)
    np.testing.assert_array_equal(tenzr.compile(module)(x, i), expected)


def test_async_ops_as_text_and_bytecode():
    from jaxlib.mlir.dialects import stablehlo

    module = """func.func @main(%x: tensor<4xi64>) -> tensor<2xi64> {
      %0 = "stablehlo.async_start"(%x) ({
      ^bb0(%y: tensor<4xi64>):
        %1 = stablehlo.slice %y [1:3] : (tensor<4xi64>) -> tensor<2xi64>
        stablehlo.return %1 : tensor<2xi64>
      }) : (tensor<4xi64>) -> !stablehlo.future<tensor<2xi64>>
      %2 = "stablehlo.async_done"(%0) : (!stablehlo.future<tensor<2xi64>>) -> tensor<2xi64>
      return %2 : tensor<2xi64>
    }"""
    for source in module, stablehlo.serialize_portable_artifact_str(module, stablehlo.get_current_version()):
        assert tenzr.compile(source)(np.arange(4)).tolist() == [1, 2]


TRANSFERS = """func.func @main() -> tensor<2xi64> {
  %t = stablehlo.after_all : !stablehlo.token
  %a:3 = "stablehlo.infeed"(%t) : (!stablehlo.token) -> (tensor<2xi64>, tensor<2xi64>, !stablehlo.token)
  %u = "stablehlo.send"(%a#0, %a#1, %a#2) {channel_handle = #stablehlo.channel_handle<handle = 5, type = 2>,
    is_host_transfer = true} : (tensor<2xi64>, tensor<2xi64>, !stablehlo.token) -> !stablehlo.token
  %b:2 = "stablehlo.recv"(%u) {channel_handle = #stablehlo.channel_handle<handle = 6, type = 3>,
    is_host_transfer = true} : (!stablehlo.token) -> (tensor<2xi64>, !stablehlo.token)
  %c = stablehlo.add %a#0, %b#0 : tensor<2xi64>
  %v = "stablehlo.outfeed"(%c, %b#1) : (tensor<2xi64>, !stablehlo.token) -> !stablehlo.token
  return %c : tensor<2xi64>
}"""


def test_transfers_reach_the_host_in_order():
    log, x = [], np.array([1, 2])

    def receive(channel):
        log.append(channel)
        return (x, -x) if channel is None else 10 * x

    send = lambda channel, *arrays: log.append((channel, np.array(arrays).tolist()))
    kernel = tenzr.compile(TRANSFERS, send=send, receive=receive)
    assert [kernel().tolist(), tenzr.jit(lambda: kernel() + 1)().tolist()] == [[11, 22], [12, 23]]
    assert log == 2 * [None, (5, [[1, 2], [-1, -2]]), 6, (None, [[11, 22]])]


def test_transfers_that_cannot_be_made_say_why():
    with pytest.raises(
        NotImplementedError, match="infeed at line 3.*give tenzr.compile its `send` and `receive`"
    ):
        tenzr.compile(TRANSFERS)
    with pytest.raises(TypeError, match="needs a function as `receive`"):
        tenzr.compile(TRANSFERS, send=print)
    with pytest.raises(TypeError, match="must return 2 arrays"):
        tenzr.compile(TRANSFERS, send=print, receive=lambda _: np.arange(2))()
    with pytest.raises(NotImplementedError, match="between processes"):
        tenzr.compile(TRANSFERS.replace("true", "false"), send=print, receive=print)


NOISE = """func.func @main(%x: tensor<f64>) -> tensor<500xf64> {
  %0 = stablehlo.constant dense<0.0> : tensor<f64>
  %1 = stablehlo.constant dense<1.0> : tensor<f64>
  %n = stablehlo.constant dense<500> : tensor<1xi64>
  %2 = stablehlo.rng %0, %1, %n, distribution = UNIFORM
    : (tensor<f64>, tensor<f64>, tensor<1xi64>) -> tensor<500xf64>
  %3 = stablehlo.broadcast_in_dim %x, dims = [] : (tensor<f64>) -> tensor<500xf64>
  %4 = stablehlo.multiply %2, %3 : tensor<500xf64>
  return %4 : tensor<500xf64>
}"""


def test_rng_draws_anew_at_each_call_step_and_lane(tmp_path):
    noise, one = tenzr.compile(NOISE), np.float64(1)
    noise.save(tmp_path / "noise.tzk")
    draws = [
        noise(one),
        noise(one),
        tenzr.load(tmp_path / "noise.tzk")(one),
        tenzr.compile(noise.as_text("stablehlo"))(one),
    ]
    steps = lambda x: tenzr.plax.scan(lambda x, _: (x, noise(x)), x, length=30)[1]
    draws += [*tenzr.jit(steps)(one), *steps(one), *tenzr.jit(lambda x: (noise(x), noise(x)))(one)]
    draws += [
        *tenzr.vmap(lambda _: noise(one))(tnp.ones(3)),
        *tenzr.vmap(lambda _: steps(one)[0])(tnp.ones(3)),
    ]
    draws = np.array([np.asarray(x) for x in draws])
    assert len(np.unique(draws[:, 0])) == len(draws) and abs(draws.mean() - 0.5) < 0.02


def test_the_gradient_of_a_draw_uses_the_same_numbers():
    noise = tenzr.compile(NOISE)
    total = lambda x: noise(x).sum()
    value, slope = tenzr.jit(tenzr.value_and_grad(total))(np.float64(2))
    assert float(value) == pytest.approx(2 * float(slope))
    with pytest.raises(NotImplementedError, match="run `stablehlo.rng` again"):
        tenzr.grad(tenzr.checkpoint(total))(np.float64(2))


def test_xla_draws_anew_too_and_gets_a_fused_multiply_add_written_out():
    x = np.float64(1 + 2**-30)
    code = f"""
        import numpy as np
        noise, fma = map(tenzr.compile, {(NOISE, single("fma", "", [x] * 3, x))!r})
        x = np.float64({x})
        print(float(noise(x)[0]) != float(noise(x)[0]), float(fma(x, x, -x * x)) == 2.0**-60)
    """
    assert run(code, TENZR_PLATFORM="xla") == "True True"


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_a_fused_multiply_add_in_kernels_loops_and_derivatives(rng, dtype):
    a, b = rng.normal(size=(2, 3000)).astype(dtype)
    c = -a * b
    error = (a.astype(float) * b + c).astype(dtype)
    for n in 1, 6, 40, 3000:
        args = a[:n], b[:n], c[:n]
        fma = tenzr.compile(single("fma", "", args, a[:n]))
        repeated = lambda a, b, c, fma=fma: tenzr.plax.fori_loop(0, 99, lambda _, x: fma(a, b, c + 0 * x), c)
        for f in fma, tenzr.jit(lambda *args, fma=fma: -fma(*args) * -1), tenzr.jit(repeated):
            np.testing.assert_array_equal(f(*args), error[:n])
    slopes = tenzr.grad(lambda *args: fma(*args).sum(), (0, 1, 2))(a, b, c)
    np.testing.assert_array_equal(slopes, [b, a, np.ones_like(a)])


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("dtype", ["float32", "int32"])
def test_a_binary_search_is_recovered_and_still_follows_an_unsorted_table(rng, side, dtype):
    search = jax.jit(lambda table, x: jax.numpy.searchsorted(table, x, side))
    values = np.r_[-9:9, [-0.0, np.inf, np.nan, -np.nan] * (dtype == "float32")].astype(dtype)
    for n in 2, 16, 37:
        table, x = rng.choice(values, n), rng.choice(values, (5, 20))
        kernel = tenzr.compile(search.lower(table, x).as_text())
        assert "= searchsorted" in kernel.as_text("optimized")
        for given in table, np.sort(table):
            np.testing.assert_array_equal(kernel(given, x), search(given, x))
