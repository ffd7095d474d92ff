"""ResNet-18 with its published weights, and a vocoder's transposed convolution, beside the peers.

python -m benches.resnet [inference|training|transposed] [library ...]
"""

from __future__ import annotations

import functools
import importlib
import io
import os
import sys
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from .published import Measured, compare, timed

_BATCHES, _TRAINING_BATCH, _RATE = (1, 8, 32), 16, 0.01
_LAYOUTS = {"NCHW": ("NCHW", "OIHW", "NCHW"), "NHWC": ("NHWC", "HWIO", "NHWC")}


def _resnet(ops: Any, p: Any, x: Any) -> Any:
    def layer(x: Any, conv: str, norm: str, stride: int = 1) -> Any:
        parts = (p[f"{norm}.{part}"] for part in ("running_mean", "running_var", "weight", "bias"))
        return ops.norm(ops.conv(x, p[f"{conv}.weight"], stride), *parts)

    x = ops.pool(ops.relu(layer(x, "conv1", "bn1", 2)))
    for at in (f"layer{stage}.{block}" for stage in range(1, 5) for block in range(2)):
        stride = 2 if f"{at}.downsample.0.weight" in p else 1
        y = layer(ops.relu(layer(x, f"{at}.conv1", f"{at}.bn1", stride)), f"{at}.conv2", f"{at}.bn2")
        x = ops.relu(y + (layer(x, f"{at}.downsample.0", f"{at}.downsample.1", 2) if stride == 2 else x))
    return x.mean(ops.space) @ p["fc.weight"].T + p["fc.bias"]


def _shared_ops(library: Any, layout: str, training: bool) -> Any:
    """The layers, against the names that tenzr and JAX share."""
    lax, space = (
        library.lax if library.__name__ == "jax" else library.plax,
        (layout.index("H"), layout.index("W")),
    )

    def spatial(inside: Any, outside: Any) -> tuple[Any, ...]:
        return tuple(inside if axis in space else outside for axis in range(4))

    def conv(x: Any, w: Any, stride: int) -> Any:
        edge = w.shape[_LAYOUTS[layout][1].index("H")] // 2
        return lax.conv_general_dilated(x, w, (stride,) * 2, [(edge, edge)] * 2, None, None, _LAYOUTS[layout])

    def norm(x: Any, mean: Any, var: Any, scale: Any, bias: Any) -> Any:
        if training:
            mean, var = x.mean((0, *space)), x.var((0, *space))
        mean, var, scale, bias = (v.reshape(spatial(1, -1)[1:]) for v in (mean, var, scale, bias))
        return (x - mean) * lax.rsqrt(var + 1e-5) * scale + bias

    def pool(x: Any) -> Any:
        return lax.reduce_window(x, -np.inf, lax.max, spatial(3, 1), spatial(2, 1), spatial((1, 1), (0, 0)))

    return SimpleNamespace(conv=conv, norm=norm, pool=pool, relu=library.nn.relu, space=space)


def _torch_ops(training: bool) -> Any:
    f = importlib.import_module("torch.nn.functional")
    return SimpleNamespace(
        conv=lambda x, w, stride: f.conv2d(x, w, None, stride, w.shape[2] // 2),
        norm=lambda x, *parts: f.batch_norm(x, *((None, None, *parts[2:]) if training else parts), training),
        pool=lambda x: f.max_pool2d(x, 3, 2, 1),
        relu=f.relu,
        space=(2, 3),
    )


@functools.cache
def _weights() -> dict[str, Any]:
    stored = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    return {key: x for key, x in stored.items() if x.ndim}


def _arguments(name: str, layout: str, batch: int) -> tuple[dict[str, Any], Any]:
    """The weights and some images, in a library's arrays."""
    images = np.random.default_rng(batch).standard_normal((batch, 3, 224, 224), np.float32)
    library = importlib.import_module(name)

    def convert(x: Any, order: str, wanted: str) -> Any:
        if name == "torch":
            last = layout == "NHWC" and x.ndim == 4
            return library.tensor(x).to(memory_format=library.channels_last if last else None)
        return library.numpy.asarray(np.einsum(f"{order}->{wanted}", x).copy() if x.ndim == 4 else x)

    weights = {key: convert(x, "OIHW", _LAYOUTS[layout][1]) for key, x in _weights().items()}
    return weights, convert(images, "NCHW", layout)


def _onnx(p: Any, x: Any) -> Callable[[], Any]:
    """The weights are constants here, which it folds and lays out once. It takes NCHW for either row."""
    torch, runtime = map(importlib.import_module, ("torch", "onnxruntime"))
    model, file, options = torch.nn.Module(), io.BytesIO(), runtime.SessionOptions()
    model.forward = functools.partial(_resnet, _torch_ops(False), p)
    torch.onnx.export(model, (x,), file, input_names=["x"], dynamo=False)
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session, feed = runtime.InferenceSession(file.getvalue(), options), {"x": x.numpy()}
    return lambda: session.run(None, feed)[0]


def _classify(name: str, layout: str, batch: int) -> Callable[[], Any]:
    if name == "onnxruntime":
        return _onnx(*_arguments("torch", "NCHW", batch))
    library, (p, x) = importlib.import_module(name), _arguments(name, layout, batch)
    if name == "torch":
        return lambda: _resnet(_torch_ops(False), p, x).numpy()
    model = library.jit(functools.partial(_resnet, _shared_ops(library, layout, False)))
    return lambda: np.asarray(model(p, x))


def _train(name: str, layout: str) -> Callable[[], Any]:
    """A step of gradient descent, which gives the first layer's new weights as OIHW."""
    library, (p, x) = importlib.import_module(name), _arguments(name, layout, _TRAINING_BATCH)
    fixed = {key: p.pop(key) for key in list(p) if "running" in key}
    labels = np.eye(_TRAINING_BATCH, 1000, dtype=np.float32)

    def torch_step() -> Any:
        logits = _resnet(_torch_ops(True), {key: w.requires_grad_() for key, w in p.items()} | fixed, x)
        slopes = library.autograd.grad(
            library.nn.functional.cross_entropy(logits, library.tensor(labels)), [*p.values()]
        )
        return {key: w.detach() - _RATE * slope for (key, w), slope in zip(p.items(), slopes, strict=True)}

    def loss(p: Any, x: Any) -> Any:
        logits = _resnet(_shared_ops(library, layout, True), p | fixed, x)
        return -(library.nn.log_softmax(logits) * labels).sum(1).mean()

    if name == "torch":
        return lambda: torch_step()["conv1.weight"].numpy()
    step = library.jit(lambda p, x: library.tree.map(lambda w, g: w - _RATE * g, p, library.grad(loss)(p, x)))
    return lambda: np.einsum(
        f"{_LAYOUTS[layout][1]}->OIHW", library.block_until_ready(step(p, x))["conv1.weight"]
    )


def _inference(name: str) -> Measured:
    return {
        f"{layout}, batch {n}": timed(_classify(name, layout, n)) for n in _BATCHES for layout in _LAYOUTS
    }


def _training(name: str) -> Measured:
    return {f"{layout}, batch {_TRAINING_BATCH}": timed(_train(name, layout)) for layout in _LAYOUTS}


def _transposed(name: str) -> Measured:
    library, rng = importlib.import_module(name), np.random.default_rng(0)
    arrays = rng.standard_normal((1, 512, 250), np.float32), rng.standard_normal((512, 1, 1024), np.float32)
    x, w = map(library.tensor if name == "torch" else library.numpy.asarray, arrays)
    if name == "torch":
        upsample = functools.partial(library.nn.functional.conv_transpose1d, stride=256)
    else:
        lax = library.lax if name == "jax" else library.plax
        options = {"dimension_numbers": ("NCH", "OIH", "NCH"), "transpose_kernel": True}
        upsample = library.jit(lambda x, w: lax.conv_transpose(x, w, (256,), "VALID", **options))
    return {"512 x 250, kernel 1,024": timed(lambda: np.asarray(upsample(x, w)))}


_TABLES = {
    "inference": (_inference, ("tenzr", "jax", "torch", "onnxruntime")),
    "training": (_training, ("tenzr", "jax", "torch")),
    "transposed": (_transposed, ("tenzr", "jax", "torch")),
}


def main(arguments: Sequence[str] = ()) -> None:
    """Prints each table, or the one named first, in the libraries named after it."""
    for title in arguments[:1] or _TABLES:
        if title not in _TABLES:
            sys.exit(__doc__)
        compare(title, _TABLES[title][0], arguments[1:] or _TABLES[title][1])


if __name__ == "__main__":
    main(sys.argv[1:])
