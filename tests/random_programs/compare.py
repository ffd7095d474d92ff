"""Runs a program on every path, and holds each to NumPy's values within what rounding can explain."""

import dataclasses
import random
import warnings

import ml_dtypes
import numpy as np

import tenzr
import tenzr.numpy as tnp
from tenzr import plax

from .generate import Generator, is_float

TRANSFORMS = [None] * 5 + ["vmap", "vmap", "scan", "cond", "while", "grad", "grad", "jvp"]
# The error that one op may have, in units in the last place, and how many times the program is shaken by it.
ULPS, SHAKES = 4, 5


class Library:
    """tenzr, or a library with the same names, and what those spell differently from NumPy."""

    def __init__(self, main=tenzr, xp=tnp, lax=plax):
        self.main, self.xp, self.lax = main, xp, lax
        self.window, self.loop = lax.dynamic_slice_in_dim, lax.fori_loop

    def update(self, x, index, how, values):
        return getattr(x.at[index], how)(values)

    def top(self, x, k):
        return self.lax.top_k(x, k)[0]

    def convolve(self, x, kernel, stride, pad):
        taps, groups = "HW"[: x.ndim - 2], x.shape[-1] // kernel.shape[-2]
        layouts = (f"N{taps}C", f"{taps}IO", f"N{taps}C")
        strides, padding = [stride] * len(taps), [(pad, pad)] * len(taps)
        return self.lax.conv_general_dilated(
            x, kernel, strides, padding, dimension_numbers=layouts, feature_group_count=groups
        )

    def decay(self, x, reverse):
        start = self.xp.zeros(x.shape[1:], x.dtype)
        return self.lax.scan(lambda state, row: (0.5 * state + row,) * 2, start, x, reverse=reverse)[1]

    def pool(self, x, size, step, axis):
        along = lambda n: [n if other == axis else 1 for other in range(x.ndim)]
        return self.lax.reduce_window(x, -np.inf, self.lax.max, along(size), along(step), "VALID")


@dataclasses.dataclass
class Case:
    lines: list
    results: list
    transform: str | None

    @classmethod
    def draw(cls, seed, sizes):
        pick = random.Random(~seed)
        transform = pick.choice(TRANSFORMS)
        with np.errstate(all="ignore"):
            generator = Generator(seed, pick.choice(sizes), smooth=transform in ("grad", "jvp"))
            return cls(*generator.program(), transform)

    def live(self):
        """The positions of the lines that the results need."""
        needed = set(self.results)
        for i in reversed(range(len(self.lines))):
            if i in needed:
                needed.update(self.lines[i].operands)
        return sorted(needed)

    def inputs(self):
        return [self.lines[i].value for i in self.live() if self.lines[i].source is None]

    def evaluate(self, inputs, run):
        values, inputs = {}, iter(inputs)
        for i in self.live():
            line = self.lines[i]
            values[i] = next(inputs) if line.source is None else run(line, [values[j] for j in line.operands])
        return [values[i] for i in self.results]

    def __str__(self):
        text = []
        for i in self.live():
            line = self.lines[i]
            source = (line.source or "input").format(*(f"v{j}" for j in line.operands))
            text.append(f"v{i} = {source}  # {line.value.dtype}{list(line.value.shape)}")
        return "\n".join([*text, f"results: {[f'v{i}' for i in self.results]}; transform: {self.transform}"])

    def function(self, step, library=None):
        """The program under its transform. `step` sees each value as it is made."""
        library = library or Library()
        main, xp, lax = library.main, library.xp, library.lax

        def f(*inputs):
            return self.evaluate(inputs, lambda line, operands: step(line.run(xp, library, operands)))

        def vmapped(first, *rest):
            # The lanes share all but the first input, and only the last lane has NumPy's.
            lanes = xp.stack([xp.zeros_like(first), first], axis=-1)
            return [y[1] for y in main.vmap(f, in_axes=(first.ndim, *[None] * len(rest)))(lanes, *rest)]

        def scanned(first, *rest):
            lanes = xp.stack([xp.zeros_like(first), first])
            return [y[1] for y in lax.scan(lambda _, x: (None, f(x, *rest)), None, lanes)[1]]

        def blanks(*inputs):
            return [xp.zeros(self.lines[i].value.shape, self.lines[i].value.dtype) for i in self.results]

        def always(inputs):
            return (inputs[0] == inputs[0]).sum() >= 0

        def looped(*inputs):
            start = (always(inputs), blanks())
            return lax.while_loop(lambda c: c[0], lambda c: (~c[0], f(*inputs)), start)[1]

        def gradient(*inputs):
            floats = tuple(i for i, x in enumerate(inputs) if is_float(np.dtype(x.dtype)))
            weigh = lambda y: (y * xp.cos(xp.arange(y.size).astype(y.dtype)).reshape(y.shape)).sum()
            return list(main.grad(lambda *inputs: sum(map(weigh, f(*inputs))), floats)(*inputs))

        return {
            None: f,
            "vmap": vmapped,
            "scan": scanned,
            "cond": lambda *inputs: lax.cond(always(inputs), f, blanks, *inputs),
            "while": looped,
            "grad": gradient,
            "jvp": lambda first, *rest: main.jvp(lambda x: f(x, *rest), (first,), (xp.cos(first),))[1],
        }[self.transform]

    def shaken(self, seed, sign):
        """NumPy's results if each op erred a little. How far they move is the tolerance."""
        rng = np.random.default_rng(seed)

        def run(line, operands):
            value = line.reference(operands)
            if line.rounding == "none":
                return value
            size, info = value, ml_dtypes.finfo(value.dtype)
            if line.rounding == "terms":
                tame = lambda x: (
                    np.nan_to_num(abs(x.astype(float)), nan=0, posinf=0) if is_float(x.dtype) else x
                )
                size = line.reference([tame(x) for x in operands])
            elif line.rounding == "whole":
                size = np.full(value.shape, max(abs(x).max(initial=0) for x in [value, *operands]))
            # An op whose result is near the dtype's limit may overflow or not.
            size = np.nan_to_num(abs(size.astype(float)), nan=0, posinf=0)
            error = ULPS * (size * float(info.eps) + (size > 0) * float(info.smallest_subnormal))
            return np.asarray(value.astype(float) + sign * error * rng.normal(size=value.shape)).astype(
                value.dtype
            )

        return self.evaluate(self.inputs(), run)

    def expectations(self):
        """For each result, NumPy's value and the tolerance; NaN for a tolerance where anything may happen."""
        # One shake goes both ways, so that a maximum hides neither side of a near tie.
        shakes = [self.shaken(seed, 1) for seed in range(SHAKES)] + [self.shaken(0, -1)]
        for i, *others in zip(self.results, *shakes):
            value = self.lines[i].value
            if self.lines[i].exact:
                yield value, 0
                continue
            wide = value.astype(float)
            moved = [np.where(agree(other, value), 0, abs(other.astype(float) - wide)) for other in others]
            yield (
                value,
                8 * np.max(moved, 0)
                + np.nan_to_num(abs(wide), posinf=0) * float(ml_dtypes.finfo(value.dtype).eps),
            )

    def paths(self):
        """Each path's name and a function that runs it."""
        whole = self.function(lambda value: value)

        def compiled(native):
            before = tenzr._core.set_native_kernels(native)
            try:
                return tenzr.jit(whole)(*self.inputs())
            finally:
                tenzr._core.set_native_kernels(before)

        arrays = lambda: map(tenzr.array, self.inputs())
        return {
            "evaluator": lambda: self.function(lambda value: value if value.is_symbolic else value.eval())(
                *arrays()
            ),
            "eager": lambda: whole(*arrays()),
            "plain XLA": lambda: compiled(False),
            "tuned": lambda: compiled(True),
        }

    def faults(self):
        """What each path got wrong, by its name."""
        found = {}
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            expected = None if self.transform in ("grad", "jvp") else list(self.expectations())
            for name, run in self.paths().items():
                try:
                    results = [np.asarray(result) for result in run()]
                except Exception as error:
                    found[name] = f"{type(error).__name__}: {error}"
                    continue
                # NumPy has no derivatives, so there the other paths are held to the first.
                expected = expected or [
                    (x, np.sqrt(np.finfo(x.dtype).eps) * 8 * abs(x).max(initial=1)) for x in results
                ]
                for result, (value, tolerance) in zip(results, expected, strict=True):
                    if fault := mismatch(result, value, tolerance):
                        found[name] = fault
        return found

    def shrunk(self, fails=lambda case: case.faults()):
        """A case that still fails, with as few lines as can be had."""
        case = self
        for smaller in [dataclasses.replace(self, transform=None)] * (self.transform is not None):
            case = smaller if fails(smaller) else case
        for i in case.live():
            smaller = dataclasses.replace(case, results=[i])
            if case.lines[i].source and smaller.is_valid() and fails(smaller):
                case = smaller
                break
        for i in reversed(case.live()):
            if case.lines[i].source and i not in case.results and i in case.live():
                lines = list(case.lines)
                lines[i] = dataclasses.replace(lines[i], source=None, operands=[])
                smaller = dataclasses.replace(case, lines=lines)
                case = smaller if smaller.is_valid() and fails(smaller) else case
        return case

    def is_valid(self):
        ends = [self.inputs()[0], *(self.lines[i].value for i in self.results)]
        return self.transform not in ("grad", "jvp") or all(is_float(x.dtype) for x in ends)


def agree(a, b):
    return (a == b) | ((a != a) & (b != b))


def mismatch(result, value, tolerance):
    if (result.dtype, result.shape) != (value.dtype, value.shape):
        return f"got {result.dtype}{list(result.shape)}, not {value.dtype}{list(value.shape)}"
    good = agree(result, value)
    if np.any(tolerance != 0):
        good = good | ~np.isfinite(tolerance) | (abs(result.astype(float) - value.astype(float)) <= tolerance)
    if np.all(good):
        return None
    at = np.unravel_index(np.argmin(good), np.shape(good))
    allowed = np.broadcast_to(tolerance, value.shape)[at]
    place = list(map(int, at))
    count = f"{np.sum(~good)} of {value.size}"
    return f"{count} differ; at {place} got {result[at]}, not {value[at]} ± {allowed:.3g}"


def report(seed, sizes):
    """None if the seed's program is right on every path, or else its smallest failing part, as text."""
    case = Case.draw(seed, sizes)
    if not case.results or not case.faults():
        return None
    case = case.shrunk()
    return "\n".join(
        [f"seed {seed}", str(case), *(f"{name}: {fault}" for name, fault in case.faults().items())]
    )
