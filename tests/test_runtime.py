"""Running programs: buffers, donation, subnormals, limits, interruption and fork."""

import signal
import threading

import numpy as np
import pytest
from processes import failure, finish, run, start

import tenzr
import tenzr.numpy as tnp
from tenzr import _core, plax

on_cpu = pytest.mark.skipif("tenzr.devices()[0].platform != 'cpu'", reason="it concerns host memory")


@pytest.fixture(params=[True, False], ids=["kernels", "evaluator"])
def either_path(request):
    previous = _core.set_native_kernels(request.param)
    yield
    _core.set_native_kernels(previous)


def address(x):
    return np.asarray(x).ctypes.data


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("size", [3, 300_000])
def test_subnormals_are_kept(either_path, dtype, size):
    tiny = np.finfo(dtype).smallest_normal
    x = np.linspace(0.001, 0.4, size).astype(dtype) * tiny

    def f(xp, x):
        return x * 2, x + x, x > 0, x / x[0], xp.sqrt(x), x.max(), x.astype("float64")

    for ours, theirs in zip(tenzr.jit(lambda x: f(tnp, x))(x), f(np, x), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=2 * np.finfo(dtype).eps)


def test_subnormals_are_kept_in_loops(either_path):
    halve = tenzr.jit(lambda x, n: plax.fori_loop(0, n, lambda _, x: x * 0.5, x))
    assert float(halve(np.float32(1), 140)) == 2.0**-140


@on_cpu
@pytest.mark.parametrize("size", [3, 5000])
def test_a_product_is_rounded_before_it_is_added(either_path, rng, size):
    a, b = rng.normal(size=(2, size)).astype("float32")
    assert not np.asarray(tenzr.jit(lambda a, b, c: a * b - c)(a, b, a * b)).any()


@on_cpu
def test_a_donated_buffer_is_reused(either_path):
    update = tenzr.jit(lambda x: x.at[0].add(1), donate_argnums=0)
    x = update(tnp.zeros(100_000))
    before = address(x)
    x = update(x)
    assert address(x) == before and x[:2].tolist() == [2, 0]


def test_donation_spares_a_live_export_and_a_view(either_path):
    double = tenzr.jit(lambda x: x * 2, donate_argnums=0)
    x, y = double(tnp.ones(100_000)), double(tnp.ones(100_000))
    exported, view = np.asarray(x), y[5:].block_until_ready()
    assert float(double(x)[7]) == float(double(y)[7]) == 4
    assert exported[7] == float(view[7]) == 2


@on_cpu
def test_an_export_outlives_its_array():
    f = tenzr.jit(lambda x, n: x + n)
    x = tnp.zeros(100_000)
    exports = [np.asarray(f(x, n)) for n in range(4)]
    assert [export[-1] for export in exports] == [0, 1, 2, 3]


def test_programs_without_arguments_results_or_elements(either_path):
    assert tenzr.jit(lambda: tnp.arange(3))().tolist() == [0, 1, 2]
    assert tenzr.jit(lambda x: None)(1.0) is None
    assert np.asarray(tenzr.jit(lambda x: x + 1)(np.zeros((0, 3)))).shape == (0, 3)


def test_a_callback_error_is_raised_as_it_is_and_callbacks_may_call_programs(either_path):
    inner = tenzr.jit(lambda x: (x * 2).sum())

    def host(x):
        if x[0] < 0:
            raise KeyError("negative")
        return np.asarray(inner(x))

    f = tenzr.jit(lambda x: tenzr.debug.pure_callback(host, tenzr.ShapeDtypeStruct((), "float32"), x + 1) + 1)
    with pytest.raises(KeyError, match="negative"):
        f(tnp.full(5000, -5.0))
    assert float(f(tnp.ones(5000))) == 20_001


def test_other_threads_run_during_a_program():
    inside, answered = threading.Event(), threading.Event()
    thread = threading.Thread(
        target=lambda: inside.wait(60) and float(tenzr.jit(tnp.sum)(tnp.ones(3))) and answered.set()
    )
    thread.start()

    def host(x):
        inside.set()
        return np.bool_(answered.wait(60))

    assert tenzr.jit(lambda x: tenzr.debug.pure_callback(host, tenzr.ShapeDtypeStruct((), "bool"), x))(1.0)
    thread.join()


@pytest.mark.parametrize("side", [1 << 20, 1 << 26])
def test_too_large_results_and_intermediates_raise(either_path, side):
    def outer(x):
        column = tnp.arange(side, dtype="float32") * x
        return column[:, None] * column

    for f in outer, lambda x: tnp.sort(outer(x), axis=0)[3, 5]:
        with pytest.raises(MemoryError):
            tenzr.jit(f)(np.float32(2)).block_until_ready()
    assert float(tenzr.jit(tnp.sum)(tnp.ones(5000))) == 5000


@on_cpu
def test_freed_memory_goes_back_to_the_system():
    code = """
        import time
        resident = lambda: int(open("/proc/self/statm").read().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        x = tenzr.jit(lambda x: tnp.arange(1 << 24) + x)(1)
        before = resident()
        del x
        while before - resident() < 100 << 20:
            time.sleep(0.1)
        print("returned")
    """
    assert run(code) == "returned"


def test_many_calls_leak_nothing():
    code = """
        import resource
        f = tenzr.jit(lambda x, i: (x[i], x + 1))
        x = tnp.ones(16)
        def peak(calls):
            for _ in range(calls):
                float(f(x, 3)[0])
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        before = peak(3000)
        print(peak(30_000) - before)
    """
    assert int(run(code)) < 600


@on_cpu
@pytest.mark.parametrize("native", [1, 0])
def test_ctrl_c_returns_from_an_endless_loop_and_later_calls_work(native):
    process = start(
        """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        spin = tenzr.jit(lambda x: tenzr.plax.while_loop(lambda x: x > 0, lambda x: tnp.cos(x), x))
        spin(-1.0)
        try:
            print("running", flush=True)
            spin(1.0)
        except KeyboardInterrupt:
            print(float(spin(-2.0)))
    """,
        TENZR_NATIVE=native,
    )
    assert process.stdout.readline() == "running\n"
    threading.Timer(0.2, process.send_signal, [signal.SIGINT]).start()
    assert finish(process) == (0, "-2.0", "")


@on_cpu
@pytest.mark.parametrize(
    "work",
    [
        "tnp.linalg.svd(x)",
        "tnp.linalg.eigh(x + x.T)",
        "tnp.linalg.eig(x)",
        "tenzr.plax.fori_loop(0, 10**6, lambda _, x: tnp.sin(x), x)",
    ],
)
def test_ctrl_c_leaves_no_work_running(work):
    code = f"""
        import signal, time
        x = tenzr.random.normal(tenzr.random.key(0), (4000, 4000)).block_until_ready()
        kernel = tenzr.jit(lambda x: {work}).lower(x).compile()
        signal.signal(signal.SIGVTALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.5)
        try:
            kernel(x)
        except KeyboardInterrupt:
            tasks = "/proc/self/task"
            states = lambda: [open(f"{{tasks}}/{{t}}/stat").read().split()[2] for t in os.listdir(tasks)]
            while states().count("R") > 1:
                time.sleep(0.01)
            print("stopped")
    """
    assert run(code) == "stopped"


@on_cpu
def test_ctrl_c_is_not_lost_in_a_collection_that_is_due():
    code = """
        import gc, signal
        spin = tenzr.jit(lambda x, *_: tenzr.plax.while_loop(lambda x: x > 0, tnp.cos, x))
        # So long a tuple is a new object, and that makes a collection due.
        brief, endless = ([tnp.asarray(x).block_until_ready()] * 30 for x in (-1.0, 1.0))
        spin(*brief)
        signal.signal(signal.SIGVTALRM, signal.default_int_handler)
        gc.callbacks.append(lambda *_: None)
        gc.set_threshold(1)
        gc.collect(0)
        try:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0.01)
            kept = set()
            spin(*endless)
        except KeyboardInterrupt:
            print(gc.isenabled())
    """
    assert run(code) == "True"


@on_cpu
@pytest.mark.parametrize("threads", [1, 2])
def test_ctrl_c_stops_one_long_product(threads):
    """A handler runs once for all the signals that came since the last look, so its calls count the looks."""
    code = """
        import signal
        x = tnp.ones((5000, 5000)).block_until_ready()
        kernel, looks = tenzr.jit(lambda x: x @ x).lower(x).compile(), []
        def look(*_):
            looks.append(None)
            if len(looks) == 4:
                raise KeyboardInterrupt
        signal.signal(signal.SIGVTALRM, look)
        signal.setitimer(signal.ITIMER_VIRTUAL, 0.02, 0.02)
        try:
            kernel(x)
        except KeyboardInterrupt:
            print("stopped")
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    """
    assert run(code, TENZR_THREADS=threads) == "stopped"


def test_a_callback_may_enter_its_own_function_forty_deep():
    result = tenzr.ShapeDtypeStruct((500,), "float32")

    @tenzr.jit
    def count(x):
        below = tenzr.pure_callback(lambda x: np.asarray(count(x - 1)) if x[0] > 0 else x, result, x * 1)
        return below + x

    assert float(count(tnp.full(500, 40.0, "float32"))[7]) == sum(range(41))


@on_cpu
@pytest.mark.parametrize(("platform", "compiles"), [("cpu", "True"), ("xla", "fork")])
def test_a_forked_child_computes(platform, compiles):
    code = """
        f = tenzr.jit(lambda x: (x @ x).sum())
        x = tnp.ones((200, 200))
        y = f(x)
        if os.fork() == 0:
            g = tenzr.jit(lambda x: (x + 1).sum())
            print(float(y), float(f(x)), float(g(x)))
            try:
                print("native" in g.lower(x).as_text("tuned"), flush=True)
            except RuntimeError as error:
                print("fork" if "fork" in str(error) else error, flush=True)
            os._exit(0)
        os.wait()
    """
    printed = run(code, PYTHONWARNINGS="ignore", TENZR_PLATFORM=platform).split()
    assert printed == ["8000000.0", "8000000.0", "80000.0", compiles]


def test_the_environment_is_left_as_it_was():
    code = """
        import subprocess
        before = subprocess.check_output("env")
        tenzr.jit(tnp.sum)(tnp.ones(9))
        print(subprocess.check_output("env") == before, "jax" in sys.modules)
    """
    assert run(code, TF_CPP_MIN_LOG_LEVEL=None, TENZR_PLATFORM="xla") == "True False"


@pytest.mark.parametrize(
    "flag",
    [
        "--xla_cpu_enable_fast_math=maybe",
        "--xla_cpu_prefer_vector_width=99999999999",
        "--xla_dump_to",
        "--xla_step_marker_location=nowhere_at_all",
    ],
)
def test_a_malformed_xla_flag_is_named(flag):
    line = failure("tenzr.devices('cpu')", XLA_FLAGS=f"--xla_dump_hlo_as_text {flag}", TENZR_PLATFORM="xla")
    assert line.startswith("ValueError") and flag.split("=")[0] in line


def test_well_formed_xla_flags_pass():
    flags = "--xla_cpu_enable_fast_math=False --xla_cpu_prefer_vector_width='256' --xla_dump_hlo_as_text"
    flags += ' --xla_step_marker_location=STEP_MARK_NONE --xla_dump_hlo_module_re="a --b"'
    assert run("print(tenzr.jit(lambda x: x + 1)(1))", XLA_FLAGS=flags, TENZR_PLATFORM="xla").strip() == "2"


@pytest.mark.parametrize(
    ("name", "value"),
    [("XLA_FLAGS", "--xla_no_such_flag=1"), ("TENZR_CPU_DEVICES", "0"), ("TENZR_PLATFORM", "abacus")],
)
def test_a_bad_setting_is_named(name, value):
    line = failure("tenzr.devices('cpu')", **{"TENZR_PLATFORM": "xla", name: value})
    assert line.startswith("ValueError") and name in line


def test_jaxs_device_count_flag_and_top_level_names():
    code = "mesh = tenzr.make_mesh((tenzr.local_device_count(),), ('d',), devices=tenzr.local_devices())"
    code += "; print(tenzr.NamedSharding(mesh, tenzr.P('d')).shard_shape((6,)))"
    flag = "--xla_force_host_platform_device_count=3"
    assert run(code, XLA_FLAGS=flag, TENZR_CPU_DEVICES="", TENZR_PLATFORM="cpu").strip() == "(2,)"
