"""Samplers, optimisers, solvers and simulators in float64, on which tenzr was tuned."""

from __future__ import annotations

from typing import Any

import numpy as np

from .registry import Inputs, Program, workload

science = workload("science", tolerance=1e-6, wide=True)


@science
def hamiltonian_monte_carlo(lib: Any, draw: Inputs) -> Program:
    """Bayesian logistic regression, with ten leapfrog steps to a proposal."""
    xp, random = lib.np, lib.random

    def f(x: Any, y: Any, w: Any) -> Any:
        def energy(w: Any) -> Any:
            logits = x @ w
            return xp.sum(xp.logaddexp(0.0, logits) - y * logits) + 0.5 * w @ w

        def leap(_: Any, state: Any) -> Any:
            w, p = state
            w = w + 0.01 * p
            return w, p - 0.01 * lib.grad(energy)(w)

        def step(w: Any, key: Any) -> Any:
            kick, coin = random.split(key)
            p = random.normal(kick, w.shape, w.dtype)
            new, q = lib.lax.fori_loop(0, 10, leap, (w, p - 0.005 * lib.grad(energy)(w)))
            q = q + 0.005 * lib.grad(energy)(new)
            gain = energy(w) + 0.5 * p @ p - energy(new) - 0.5 * q @ q
            w = xp.where(xp.log(random.uniform(coin, dtype=w.dtype)) < gain, new, w)
            return w, w

        return lib.lax.scan(step, w, random.split(random.PRNGKey(0), 20))[1]

    rows, width = draw.size(100, 2000), draw.size(6, 20)
    return f, (draw.doubles(rows, width), draw.indices(2, rows).astype(float), np.zeros(width))


@science
def conjugate_gradients(lib: Any, draw: Inputs) -> Program:
    """A screened Poisson problem, without a matrix."""
    xp = lib.np

    def f(b: Any) -> Any:
        def apply(u: Any) -> Any:
            p = xp.pad(u, 1)
            return 4.05 * u - p[2:, 1:-1] - p[:-2, 1:-1] - p[1:-1, 2:] - p[1:-1, :-2]

        def step(state: Any) -> Any:
            x, r, p, size, count = state
            image = apply(p)
            alpha = size / xp.vdot(p, image)
            x, r = x + alpha * p, r - alpha * image
            new = xp.vdot(r, r)
            return x, r, r + new / size * p, new, count + 1

        start = (xp.zeros_like(b), b, b, xp.vdot(b, b), 0)
        return lib.lax.while_loop(lambda s: (s[3] > 1e-16) & (s[4] < 100), step, start)[0]

    return f, (draw.doubles(draw.size(16, 200), draw.size(16, 200)),)


@science
def adam_rosenbrock(lib: Any, draw: Inputs) -> Program:
    xp = lib.np

    def f(x: Any) -> Any:
        loss = lambda x: xp.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2)

        def step(state: Any, t: Any) -> Any:
            x, m, v = state
            g = lib.grad(loss)(x)
            m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
            x = x - 1e-3 * (m / (1 - 0.9**t)) / (xp.sqrt(v / (1 - 0.999**t)) + 1e-8)
            return (x, m, v), loss(x)

        return lib.lax.scan(step, (x, 0 * x, 0 * x), xp.arange(1, 201, dtype=x.dtype))[1]

    return f, (draw.doubles(draw.size(30, 5000)),)


@science
def lorenz96(lib: Any, draw: Inputs) -> Program:
    xp, dt = lib.np, 0.005

    def f(x: Any) -> Any:
        slope = lambda x: (xp.roll(x, -1) - xp.roll(x, 2)) * xp.roll(x, 1) - x + 8

        def step(x: Any, _: None) -> Any:
            k1 = slope(x)
            k2 = slope(x + dt / 2 * k1)
            k3 = slope(x + dt / 2 * k2)
            k4 = slope(x + dt * k3)
            return x + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4), x.mean()

        return lib.lax.scan(step, x, None, length=300)

    return f, (draw.doubles(draw.size(40, 4000)),)


@science
def schroedinger(lib: Any, draw: Inputs) -> Program:
    """The nonlinear equation, by split steps."""
    xp = lib.np

    def f(psi: Any, k: Any) -> Any:
        drift = xp.exp(-0.005j * k**2)

        def step(_: Any, psi: Any) -> Any:
            psi = psi * xp.exp(0.01j * xp.abs(psi) ** 2)
            return xp.fft.ifft(drift * xp.fft.fft(psi))

        return lib.lax.fori_loop(0, 100, step, psi)

    n = 4096 if draw.large else 128
    return f, (draw.doubles(n) + 1j * draw.doubles(n), np.fft.fftfreq(n, 0.1))


@science
def particle_filter(lib: Any, draw: Inputs) -> Program:
    """Stochastic volatility, with systematic resampling."""
    xp, random = lib.np, lib.random

    def f(x: Any, readings: Any) -> Any:
        def step(x: Any, given: Any) -> Any:
            key, y = given
            x = 0.95 * x + 0.3 * random.normal(key, x.shape, x.dtype)
            weights = lib.nn.softmax(-0.5 * (x + y * y * xp.exp(-x)))
            marks = (xp.arange(len(x), dtype=x.dtype) + 0.5) / len(x)
            chosen = xp.minimum(xp.searchsorted(xp.cumsum(weights), marks), len(x) - 1)
            return x[chosen], weights @ x

        return lib.lax.scan(step, x, (random.split(random.PRNGKey(1), len(readings)), readings))[1]

    return f, (draw.doubles(draw.size(100, 10_000)), draw.doubles(50))


@science
def lennard_jones(lib: Any, draw: Inputs) -> Program:
    """Velocity Verlet steps in a periodic box, with a list of neighbours."""
    xp, side = lib.np, draw.size(4, 12)
    box = 1.2 * side

    def f(x: Any, v: Any, neighbours: Any) -> Any:
        def force(x: Any) -> Any:
            d = x[:, None] - x[neighbours]
            d = d - box * xp.round(d / box)
            r2 = xp.sum(d * d, axis=-1, keepdims=True)
            return xp.sum(xp.where(r2 < 6.25, 24 * (2 / r2**7 - 1 / r2**4), 0.0) * d, axis=1)

        def step(_: Any, state: Any) -> Any:
            x, v, a = state
            x = x + 0.002 * v + 0.5 * 0.002**2 * a
            new = force(x)
            return x, v + 0.001 * (a + new), new

        return lib.lax.fori_loop(0, 20, step, (x, v, force(x)))[0]

    cells, near = np.indices((side,) * 3).reshape(3, -1).T, np.indices((3, 3, 3)).reshape(3, -1).T - 1
    neighbours = (cells[:, None] + near[near.any(axis=1)]) % side @ [side**2, side, 1]
    return f, (1.2 * cells + 0.02 * draw.doubles(side**3, 3), draw.doubles(side**3, 3), neighbours)


@science
def equation_of_state(lib: Any, draw: Inputs) -> Program:
    """A long formula with many shared terms, as in an ocean model: a ratio of polynomials, and its slope."""
    xp, weights = lib.np, (0.1 * draw.doubles(2, 5, 4, 3)).tolist()

    def density(t: Any, s: Any, p: Any) -> Any:
        def polynomial(table: Any) -> Any:
            terms = np.ndindex(5, 4, 3)
            return sum(table[i][j][k] * t**i * xp.sqrt(s) ** j * p**k for i, j, k in terms)

        below = 2 + polynomial(weights[1]) ** 2
        return (polynomial(weights[0]) / below + xp.log(below)).sum()

    n = draw.size(4000, 500_000)
    return lib.grad(density), tuple(abs(draw.doubles(n)) / 3 + 0.1 for _ in range(3))


@science
def metropolis_chains(lib: Any, draw: Inputs) -> Program:
    """Random walks on a funnel, under `vmap`."""
    xp, random = lib.np, lib.random

    def density(x: Any) -> Any:
        return -(x[0] ** 2) / 18 - 0.5 * xp.sum(x[1:] ** 2 * xp.exp(-x[0]) + x[0])

    def chain(key: Any, x: Any) -> Any:
        def step(state: Any, key: Any) -> Any:
            x, level = state
            move, coin = random.split(key)
            proposal = x + 0.3 * random.normal(move, x.shape, x.dtype)
            new = density(proposal)
            accept = xp.log(random.uniform(coin, dtype=x.dtype)) < new - level
            return (xp.where(accept, proposal, x), xp.where(accept, new, level)), x[0]

        return lib.lax.scan(step, (x, density(x)), random.split(key, 300))[1]

    def f(starts: Any) -> Any:
        return lib.vmap(chain)(random.split(random.PRNGKey(2), len(starts)), starts)

    return f, (draw.doubles(draw.size(4, 200), 10),)


@science
def ising(lib: Any, draw: Inputs) -> Program:
    """Checkerboard sweeps."""
    xp, random = lib.np, lib.random

    def f(spins: Any) -> Any:
        colour = (xp.arange(spins.shape[0])[:, None] + xp.arange(spins.shape[1])) % 2

        def sweep(s: Any, t: Any) -> Any:
            field = xp.roll(s, 1, 0) + xp.roll(s, -1, 0) + xp.roll(s, 1, 1) + xp.roll(s, -1, 1)
            chance = random.uniform(random.fold_in(random.PRNGKey(3), t), s.shape, s.dtype)
            s = xp.where((colour == t % 2) & (chance < xp.exp(-0.88 * s * field)), -s, s)
            return s, s.mean()

        return lib.lax.scan(sweep, spins, xp.arange(40))

    return f, (np.sign(draw.doubles(draw.size(16, 200) + 1, draw.size(16, 200) + 1)),)


@science
def gauss_newton(lib: Any, draw: Inputs) -> Program:
    """Fits a damped oscillation."""
    xp = lib.np

    def f(p: Any, t: Any, y: Any) -> Any:
        residual = lambda p: p[0] * xp.exp(-p[1] * t) * xp.cos(p[2] * t + p[3]) + p[4] - y

        def step(_: Any, p: Any) -> Any:
            slope = lib.jacfwd(residual)(p)
            return p - xp.linalg.solve(
                slope.T @ slope + 0.1 * xp.eye(5, dtype=p.dtype), slope.T @ residual(p)
            )

        return lib.lax.fori_loop(0, 20, step, p)

    t = np.linspace(0, 5, draw.size(100, 10_000))
    y = 2 * np.exp(-0.5 * t) * np.cos(3 * t + 0.2) + 0.05 * draw.doubles(len(t))
    return f, (np.array([1.7, 0.4, 2.9, 0.1, 0.1]), t, y)


@science
def shallow_water(lib: Any, draw: Inputs) -> Program:
    """A staggered grid with walls."""
    xp, dt = lib.np, 0.05

    def f(h: Any, u: Any, v: Any) -> Any:
        def step(_: Any, state: Any) -> Any:
            h, u, v = state
            u = u.at[1:-1].add(-9.8 * dt * xp.diff(h, axis=0))
            v = v.at[:, 1:-1].add(-9.8 * dt * xp.diff(h, axis=1))
            p = xp.pad(h, 1, mode="edge")
            across = u * xp.where(u > 0, p[:-1, 1:-1], p[1:, 1:-1])
            along = v * xp.where(v > 0, p[1:-1, :-1], p[1:-1, 1:])
            return h - dt * (xp.diff(across, axis=0) + xp.diff(along, axis=1)), u, v

        return lib.lax.fori_loop(0, 50, step, (h, u, v))

    m, n = draw.size(24, 250), draw.size(24, 250)
    return f, (1 + 0.01 * draw.doubles(m, n), np.zeros((m + 1, n)), np.zeros((m, n + 1)))


@science
def viterbi(lib: Any, draw: Inputs) -> Program:
    def f(moves: Any, emissions: Any, seen: Any) -> Any:
        def forward(score: Any, symbol: Any) -> Any:
            options = score[:, None] + moves
            return options.max(axis=0) + emissions[:, symbol], options.argmax(axis=0)

        score, links = lib.lax.scan(forward, emissions[:, seen[0]], seen[1:])
        return lib.lax.scan(lambda state, link: (link[state], state), score.argmax(), links, reverse=True)[1]

    states = draw.size(8, 100)
    return f, (draw.doubles(states, states), draw.doubles(states, 20), draw.indices(20, 500))


@science
def spiking_network(lib: Any, draw: Inputs) -> Program:
    """Izhikevich neurons with sparse random synapses."""
    xp = lib.np

    def f(drive: Any, sources: Any, weights: Any) -> Any:
        def step(state: Any, _: None) -> Any:
            v, u = state
            fired = v >= 30
            v, u = xp.where(fired, -65.0, v), xp.where(fired, u + 8, u)
            current = drive + (fired[sources] * weights).sum(axis=1)
            v = v + 0.25 * (0.04 * v**2 + 5 * v + 140 - u + current)
            return (v, u + 0.005 * (0.2 * v - u)), fired.sum()

        return lib.lax.scan(step, (0 * drive - 65, 0 * drive - 13), None, length=150)[1]

    n = draw.size(50, 2000)
    return f, (8 + 3 * draw.doubles(n), draw.indices(n, n, 20), draw.doubles(n, 20))


@science
def spring_chain_gradient(lib: Any, draw: Inputs) -> Program:
    """Differentiates a simulation of nonlinear springs by their stiffnesses."""
    xp = lib.np

    def miss(stiffness: Any, x: Any) -> Any:
        def energy(x: Any) -> Any:
            lengths = xp.linalg.norm(x[1:] - x[:-1], axis=1)
            return xp.sum(stiffness * (lengths - 1) ** 2) + 0.1 * x[:, 1].sum()

        def step(state: Any, _: None) -> Any:
            x, v = state
            v = 0.99 * v - 0.02 * lib.grad(energy)(x)
            return (x + 0.02 * v, v), None

        return xp.mean(lib.lax.scan(step, (x, 0 * x), None, length=100)[0][0][:, 1] ** 2)

    n = draw.size(12, 1000)
    line = np.stack([np.arange(n), np.zeros(n)], axis=1)
    return lib.grad(miss), (3 + abs(draw.doubles(n - 1)), line + 0.1 * draw.doubles(n, 2))
