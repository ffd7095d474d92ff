"""Neural networks, forward and backward."""

from __future__ import annotations

from typing import Any

from .arrays import layer_norm_by_hand, softmax_by_hand
from .registry import Inputs, Program, backward, workload


def _attend(lib: Any, q: Any, k: Any, v: Any) -> Any:
    """Causal attention on `[batch, heads, length, depth]`."""
    scores = q @ k.swapaxes(-1, -2) / q.shape[-1] ** 0.5
    mask = lib.np.tril(lib.np.ones(scores.shape[-2:], dtype=bool))
    return softmax_by_hand(lib, lib.np.where(mask, scores, -1e9)) @ v


def _attention(lib: Any, draw: Inputs) -> Program:
    shape = 2, draw.size(4, 6), draw.size(70, 800), 64
    return lambda qkv: _attend(lib, *qkv), ([draw.normal(*shape) for _ in range(3)],)


@workload("models")
def attention(lib: Any, draw: Inputs) -> Program:
    return _attention(lib, draw)


@workload("models", tolerance=1e-3)
def attention_grad(lib: Any, draw: Inputs) -> Program:
    return backward(lib, *_attention(lib, draw))


@workload("models")
def attention_nn(lib: Any, draw: Inputs) -> Program:
    shape = 2, draw.size(70, 800), draw.size(4, 6), 48
    return lib.nn.dot_product_attention, tuple(draw.normal(*shape) for _ in range(3))


def _mlp(lib: Any, draw: Inputs) -> Program:
    def f(layers: Any, x: Any) -> Any:
        for w, b in layers[:-1]:
            x = lib.nn.gelu(x @ w + b)
        return x @ layers[-1][0] + layers[-1][1]

    widths = [draw.size(60, 780), draw.size(120, 1000), draw.size(120, 1000), 10]
    layers = [(draw.weights(m, n), draw.normal(n)) for m, n in zip(widths, widths[1:], strict=False)]
    return f, (layers, draw.normal(draw.size(32, 500), widths[0]))


@workload("models")
def mlp(lib: Any, draw: Inputs) -> Program:
    return _mlp(lib, draw)


@workload("models", tolerance=1e-3)
def mlp_grad(lib: Any, draw: Inputs) -> Program:
    return backward(lib, *_mlp(lib, draw))


def decoder(lib: Any, draw: Inputs, heads: int, length: int, width: int) -> Program:
    """Three layers of a causal transformer, on three sequences."""

    def f(layers: Any, x: Any) -> Any:
        for p in layers:
            qkv = lib.np.split(layer_norm_by_hand(lib, x, *p["first"]) @ p["qkv"], 3, axis=-1)
            mixed = _attend(lib, *(part.reshape(len(x), length, heads, -1).swapaxes(1, 2) for part in qkv))
            x = x + mixed.swapaxes(1, 2).reshape(x.shape) @ p["out"]
            x = x + lib.nn.gelu(layer_norm_by_hand(lib, x, *p["second"]) @ p["up"]) @ p["down"]
        return x

    def layer() -> dict[str, Any]:
        first, second = ((1 + draw.normal(width, scale=0.1), draw.normal(width, scale=0.1)) for _ in range(2))
        shapes = {
            "down": (4 * width, width),
            "out": (width, width),
            "qkv": (width, 3 * width),
            "up": (width, 4 * width),
        }
        return {"first": first, "second": second} | {
            name: draw.weights(*shape) for name, shape in shapes.items()
        }

    return f, ([layer() for _ in range(3)], draw.normal(3, length, width))


def _transformer(lib: Any, draw: Inputs) -> Program:
    heads = draw.size(3, 7)
    return decoder(lib, draw, heads, draw.size(40, 250), heads * (48 if draw.large else 24))


@workload("models", tolerance=1e-3)
def transformer(lib: Any, draw: Inputs) -> Program:
    return _transformer(lib, draw)


@workload("models", tolerance=1e-3)
def transformer_grad(lib: Any, draw: Inputs) -> Program:
    return backward(lib, *_transformer(lib, draw))


def _convolve(lib: Any, x: Any, kernel: Any, groups: int = 1) -> Any:
    layouts = ("NHWC", "HWIO", "NHWC")
    return lib.lax.conv_general_dilated(
        x, kernel, (1, 1), "SAME", dimension_numbers=layouts, feature_group_count=groups
    )


def _convnet(lib: Any, draw: Inputs) -> Program:
    def f(kernels: Any, x: Any) -> Any:
        for kernel in kernels:
            x = lib.nn.relu(_convolve(lib, x, kernel))
            x = lib.lax.reduce_window(x, -float("inf"), lib.lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
        return x

    side, first, second = draw.size(18, 56), draw.size(14, 48), draw.size(24, 80)
    return f, (
        [draw.weights(3, 3, 3, first), draw.weights(3, 3, first, second)],
        draw.normal(draw.size(4, 16), side, side, 3),
    )


@workload("models")
def convnet(lib: Any, draw: Inputs) -> Program:
    return _convnet(lib, draw)


@workload("models", tolerance=5e-3)
def convnet_grad(lib: Any, draw: Inputs) -> Program:
    return backward(lib, *_convnet(lib, draw))


def _depthwise(lib: Any, draw: Inputs) -> Program:
    side, channels = draw.size(16, 56), draw.size(24, 96)
    args = draw.weights(3, 3, 1, channels), draw.normal(draw.size(3, 8), side, side, channels)
    return lambda kernel, x: _convolve(lib, x, kernel, channels), args


@workload("models")
def depthwise(lib: Any, draw: Inputs) -> Program:
    return _depthwise(lib, draw)


@workload("models", tolerance=1e-3)
def depthwise_grad(lib: Any, draw: Inputs) -> Program:
    return backward(lib, *_depthwise(lib, draw))
