"""More programs of the kinds in `science`. Nothing was tuned on them."""

from __future__ import annotations

from typing import Any

import numpy as np

from .registry import Inputs, Program, workload

unseen = workload("unseen", tolerance=1e-6, wide=True)


@unseen
def gibbs_mixture(lib: Any, draw: Inputs) -> Program:
    """Samples the labels and the means of four Gaussians in turn."""
    xp, random = lib.np, lib.random

    def f(y: Any, means: Any) -> Any:
        def sweep(means: Any, key: Any) -> Any:
            first, second = random.split(key)
            noise = random.gumbel(first, (len(y), 4), y.dtype)
            labels = xp.argmax(noise - 0.5 * (y[:, None] - means) ** 2, axis=1)
            members = labels[:, None] == xp.arange(4)
            precision = members.sum(axis=0).astype(y.dtype) + 0.1
            centre = xp.where(members, y[:, None], 0).sum(axis=0) / precision
            means = centre + random.normal(second, (4,), y.dtype) / xp.sqrt(precision)
            return means, means

        return lib.lax.scan(sweep, means, random.split(random.PRNGKey(4), 50))[1]

    n = draw.size(100, 5000)
    return f, (draw.doubles(n) + 3 * draw.indices(4, n), np.arange(4.0))


@unseen
def lasso(lib: Any, draw: Inputs) -> Program:
    """Accelerated proximal gradient steps."""
    xp = lib.np

    def f(a: Any, b: Any) -> Any:
        def step(state: Any, _: None) -> Any:
            x, ahead, t = state
            moved = ahead - 0.1 * a.T @ (a @ ahead - b)
            new = xp.sign(moved) * xp.maximum(abs(moved) - 0.005, 0)
            later = (1 + xp.sqrt(1 + 4 * t * t)) / 2
            return (new, new + (t - 1) / later * (new - x), later), abs(new).sum()

        start = xp.zeros_like(a[0])
        return lib.lax.scan(step, (start, start, xp.ones_like(b[0])), None, length=150)[1]

    m, n = draw.size(30, 200), draw.size(50, 400)
    return f, (draw.doubles(m, n) / m**0.5, draw.doubles(m))


@unseen
def brusselator(lib: Any, draw: Inputs) -> Program:
    """Bogacki and Shampine's adaptive steps, on a ring of coupled cells."""
    xp = lib.np

    def slope(y: Any) -> Any:
        u, v = y
        reaction = xp.stack([1 + u * u * v - 4 * u, 3 * u - u * u * v])
        return reaction + 0.5 * (xp.roll(y, 1, 1) - 2 * y + xp.roll(y, -1, 1))

    def f(y: Any) -> Any:
        def step(state: Any) -> Any:
            t, h, y, k1 = state
            k2 = slope(y + h / 2 * k1)
            k3 = slope(y + 3 * h / 4 * k2)
            new = y + h * (2 * k1 + 3 * k2 + 4 * k3) / 9
            k4 = slope(new)
            miss = h * (-5 * k1 / 72 + k2 / 12 + k3 / 9 - k4 / 8)
            error = xp.sqrt(xp.mean((miss / (1e-5 + 1e-5 * abs(new))) ** 2))
            t, y, k1 = (xp.where(error <= 1, *both) for both in ((t + h, t), (new, y), (k4, k1)))
            return t, xp.minimum(h * xp.clip(0.9 * error ** (-1 / 3), 0.2, 5), 5.001 - t), y, k1

        zero = xp.zeros_like(y[0, 0])
        return lib.lax.while_loop(lambda state: state[0] < 5, step, (zero, zero + 0.01, y, slope(y)))[2]

    return f, (2 + 0.3 * draw.doubles(2, draw.size(20, 2000)),)


@unseen
def multigrid(lib: Any, draw: Inputs) -> Program:
    """V-cycles for Poisson's equation."""
    xp = lib.np
    around = lambda u: u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]

    def smooth(u: Any, b: Any) -> Any:
        for _ in range(2):
            u = 0.2 * u + 0.2 * (around(xp.pad(u, 1)) + b)
        return u

    def cycle(u: Any, b: Any) -> Any:
        u, (m, n) = smooth(u, b), b.shape
        if m > 4:
            rest = (b - 4 * u + around(xp.pad(u, 1))).reshape(m // 2, 2, n // 2, 2).sum(axis=(1, 3))
            u = u + 0.5 * xp.repeat(xp.repeat(cycle(xp.zeros_like(rest), rest), 2, axis=0), 2, axis=1)
        return smooth(u, b)

    n = 256 if draw.large else 32
    f = lambda b: lib.lax.fori_loop(0, 10, lambda _, u: cycle(u, b), xp.zeros_like(b))
    return f, (draw.doubles(n, n),)


@unseen
def ensemble_kalman(lib: Any, draw: Inputs) -> Program:
    """Tracks a ring of damped pendulums, of which every fourth is observed."""
    xp, random = lib.np, lib.random

    def f(ensemble: Any, readings: Any) -> Any:
        def step(x: Any, given: Any) -> Any:
            key, y = given
            x = 0.9 * x + 0.2 * xp.sin(xp.roll(x, 1, axis=1))
            spread = x - x.mean(axis=0)
            seen = spread[:, ::4]
            covariance = seen.T @ seen / (len(x) - 1) + 0.25 * xp.eye(len(y), dtype=x.dtype)
            surprise = y + 0.5 * random.normal(key, seen.shape, x.dtype) - x[:, ::4]
            x = x + surprise @ xp.linalg.solve(covariance, seen.T @ spread / (len(x) - 1))
            return x, x.mean(axis=0)

        return lib.lax.scan(step, ensemble, (random.split(random.PRNGKey(5), len(readings)), readings))[1]

    members, n = draw.size(20, 200), draw.size(12, 100)
    return f, (draw.doubles(members, n), draw.doubles(40, (n + 3) // 4))


@unseen
def polymer(lib: Any, draw: Inputs) -> Program:
    """Langevin dynamics of a chain of beads, with stretching and bending."""
    xp, random = lib.np, lib.random

    def energy(x: Any) -> Any:
        bonds = xp.diff(x, axis=0)
        lengths = xp.sqrt((bonds**2).sum(axis=1))
        cosines = (bonds[1:] * bonds[:-1]).sum(axis=1) / (lengths[1:] * lengths[:-1])
        return 20 * ((lengths - 1) ** 2).sum() + 2 * (1 - cosines).sum()

    def f(x: Any) -> Any:
        def step(state: Any, key: Any) -> Any:
            x, v = state
            v = 0.98 * v - 0.01 * lib.grad(energy)(x) + 0.05 * random.normal(key, x.shape, x.dtype)
            return (x + 0.01 * v, v), xp.linalg.norm(x[-1] - x[0])

        return lib.lax.scan(step, (x, 0 * x), random.split(random.PRNGKey(6), 100))[1]

    return f, (np.cumsum([1, 0, 0] + 0.2 * draw.doubles(draw.size(20, 1000), 3), axis=0),)


@unseen
def flocking(lib: Any, draw: Inputs) -> Program:
    """Vicsek's model: each bird turns to the mean heading of its neighbours, in a periodic box."""
    xp, n = lib.np, draw.size(30, 400)
    box = n**0.5

    def f(x: Any, angles: Any, noise: Any) -> Any:
        def step(state: Any, noise: Any) -> Any:
            x, angles = state
            apart = x[:, None] - x
            apart = apart - box * xp.round(apart / box)
            near = (apart**2).sum(axis=-1) < 2
            sines, cosines = (xp.where(near, turn(angles), 0).sum(axis=1) for turn in (xp.sin, xp.cos))
            angles = xp.arctan2(sines, cosines) + 0.2 * noise
            heading = xp.stack([xp.cos(angles), xp.sin(angles)], axis=1)
            return ((x + 0.1 * heading) % box, angles), xp.linalg.norm(heading.mean(axis=0))

        return lib.lax.scan(step, (x, angles), noise)[1]

    return f, (box * draw.rng.random((n, 2)), draw.doubles(n), draw.doubles(40, n))
