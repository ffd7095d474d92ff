"""How JAX lowers its primitives for the platform.

A primitive takes our rule if there is one, or else JAX's common rule, or else the rule of JAX's CPU platform,
whose callbacks the plugin reads.
"""

from __future__ import annotations

import functools
from typing import Any

import jax
import numpy as np
from jax import lax
from jax import numpy as jnp
from jax.extend.core import primitives

from . import PLATFORM, callbacks, linalg, private
from .private import Rule
from .targets import RULES, call, lowers

# JAX would write these out as polynomials, which are slow to compile.
_FUNCTIONS = {
    primitives.digamma_p: "chlo.digamma",
    primitives.erf_inv_p: "chlo.erf_inv",
    primitives.erfc_p: "chlo.erfc",
    primitives.lgamma_p: "chlo.lgamma",
    primitives.nextafter_p: "chlo.next_after",
    primitives.polygamma_p: "chlo.polygamma",
}

# Their common rules refuse a platform that they do not know.
_CALLBACKS = (private.pure_callback_p, private.io_callback_p)


def _with_callbacks(rule: Rule) -> Rule:
    """A library's rule, tried again as the CPU's if it turns out to call back."""

    def lower(*args: Any, **params: Any) -> Any:
        try:
            return rule(*args, **params)
        except ValueError as error:
            if "EmitPythonCallback" not in str(error):
                raise
        return private.as_cpu(rule, callbacks.add)(*args, **params)

    return lower


def _choose(primitive: Any) -> Rule | None:
    if primitive in RULES:
        return RULES[primitive]
    common = private.common_rule(primitive)
    if common and primitive not in _CALLBACKS:
        is_jaxs = str(getattr(getattr(common, "func", common), "__module__", "")).startswith("jax.")
        return None if is_jaxs else _with_callbacks(common)
    rule = private.cpu_rule(primitive) or common
    return private.as_cpu(rule, callbacks.add) if rule else None


@functools.cache
def register() -> None:
    """Gives JAX the rules."""
    private.set_rules(_choose)
    private.allow_export(["tenzr.threefry", "tenzr.cumulative", *_FUNCTIONS.values(), *linalg.TARGETS])


def _elementwise(target: str, count: int, *xs: Any, **_: Any) -> Any:
    shape = lax.broadcast_shapes(*(x.shape for x in xs))
    results = call(target, [(shape, xs[0].dtype)] * count, *(jnp.broadcast_to(x, shape) for x in xs))
    return results if count > 1 else results[0]


lowers(primitives.threefry2x32_p)(functools.partial(_elementwise, "tenzr.threefry", 2))
for _primitive, _target in _FUNCTIONS.items():
    lowers(_primitive)(functools.partial(_elementwise, _target, 1))


def _cumulative(monoid: str, ctx: Any, x: Any, *, axis: int, reverse: bool) -> Any:
    return jax.ffi.ffi_lowering("tenzr.cumulative")(
        ctx, x, monoid=monoid, axis=int(axis), reverse=bool(reverse)
    )


RULES[primitives.cumsum_p] = functools.partial(_cumulative, "sum")
RULES[primitives.cumprod_p] = functools.partial(_cumulative, "prod")


@lowers(primitives.cumlogsumexp_p)
def _cumlogsumexp(x: Any, *, axis: int, reverse: bool) -> Any:
    return lax.associative_scan(jnp.logaddexp, x, reverse, axis)


def _or_cpu_branch(primitive: Any, name: str, *args: Any, **params: Any) -> Any:
    """`platform_dependent` takes the CPU's branch as a last resort. Parameter `name` lists its branches."""
    branches = params.get(name)
    if branches and not any(branch is None or PLATFORM in branch for branch in branches):
        params[name] = tuple((*branch, PLATFORM) if "cpu" in branch else branch for branch in branches)
    rule = private.common_rule(primitive)
    assert rule
    return rule(*args, **params)


for _primitive, _name in ((private.platform_index_p, "platforms"), (primitives.cond_p, "branches_platforms")):
    RULES[_primitive] = functools.partial(_or_cpu_branch, _primitive, _name)


def _multiply_add(a: Any, b: Any, c: Any) -> Any:
    """It may round twice. For narrow floats the common rule asks for one rounding, which is slow."""
    wide = np.float64 if a.dtype == np.float64 else np.float32
    return lax.fma(a.astype(wide), b.astype(wide), c.astype(wide)).astype(a.dtype)


if hasattr(primitives, "fmuladd_p"):
    lowers(primitives.fmuladd_p)(_multiply_add)
