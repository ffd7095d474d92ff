"""Published models: GPT-2 beside JAX, and a sentence encoder beside JAX and ONNX Runtime.

python -m benches.published [gpt2|encoder] [library ...]
"""

from __future__ import annotations

import importlib
import json
import math
import multiprocessing
import os
import re
import runpy
import statistics
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

from . import hardware, report

_ENCODER, _ENCODER_ONNX = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
_PROMPTS, _NEW_TOKENS = (23, 301), 30
_BATCHES = ((1, 13), (1, 127), (9, 70), (2, 430))
_SECONDS = 0.25
# The encoder has 6 layers of width 384. A token meets 12 squares of weights in each, and its sentence twice.
_ENCODER_FLOPS = {f"{b} x {n} tokens": 2 * b * n * 6 * 384 * (12 * 384 + 2 * n) for b, n in _BATCHES}

# By case: the seconds that it takes, and a result to compare.
Measured = dict[str, tuple[float, Any]]


def timed(f: Callable[[], Any]) -> tuple[float, Any]:
    """The median time of a call after the first, and its result."""
    result = f()
    times: list[float] = []
    while len(times) < 3 or sum(times) < _SECONDS:
        start = time.perf_counter()
        f()
        times.append(time.perf_counter() - start)
    return statistics.median(times), result


def _gpt2(name: str) -> Measured:
    example = runpy.run_path(str(Path(__file__).parents[1] / "examples" / "gpt2.py"))
    gpt2, params, _ = example["load"](library=importlib.import_module(name))
    measured = {}
    for length in _PROMPTS:
        prompt = np.random.default_rng(length).integers(50_000, size=length, dtype=np.int32)
        caches = [gpt2.empty_cache(length + _NEW_TOKENS)]

        def step(tokens: Any = prompt, start: int = 0, caches: list[Any] = caches) -> Any:
            logits, caches[0] = gpt2.step(params, caches[0], tokens, start)
            return np.asarray(logits)

        measured[f"prompt of {length}"] = timed(step)
        stream = gpt2.generate(params, prompt.tolist(), _NEW_TOKENS)
        tokens, moments = zip(*((token, time.perf_counter()) for token in stream), strict=True)
        measured[f"each token after {length}"] = float(np.median(np.diff(moments))), np.array(tokens)
    return measured


def _bert(name: str) -> Callable[[Any, Any], Any]:
    """The encoder, written as its paper describes it, with the usual additive mask."""
    library = importlib.import_module(name)
    xp, config = library.numpy, json.loads(Path(hf_hub_download(_ENCODER, "config.json")).read_bytes())
    params = {
        key: xp.asarray(x) for key, x in load_file(hf_hub_download(_ENCODER, "model.safetensors")).items()
    }

    def encode(p: Any, tokens: Any, mask: Any) -> Any:
        def linear(name: str, x: Any) -> Any:
            return x @ p[f"{name}.weight"].T + p[f"{name}.bias"]

        def norm(name: str, x: Any) -> Any:
            x = (x - x.mean(-1, keepdims=True)) / xp.sqrt(x.var(-1, keepdims=True) + config["layer_norm_eps"])
            return x * p[f"{name}.LayerNorm.weight"] + p[f"{name}.LayerNorm.bias"]

        words, places, kinds = (
            p[f"embeddings.{of}_embeddings.weight"] for of in ("word", "position", "token_type")
        )
        x = norm("embeddings", words[tokens] + places[: tokens.shape[1]] + kinds[0])
        bias = xp.where(mask[:, None, None, :] == 1, 0.0, xp.finfo(xp.float32).min)
        heads = (*tokens.shape, config["num_attention_heads"], -1)
        for layer in (f"encoder.layer.{index}" for index in range(config["num_hidden_layers"])):
            parts = (linear(f"{layer}.attention.self.{part}", x) for part in ("query", "key", "value"))
            q, k, v = (part.reshape(heads).swapaxes(1, 2) for part in parts)
            weights = library.nn.softmax(q @ k.swapaxes(2, 3) / math.sqrt(q.shape[-1]) + bias, axis=-1)
            mixed = (weights @ v).swapaxes(1, 2).reshape(x.shape)
            x = norm(f"{layer}.attention.output", x + linear(f"{layer}.attention.output.dense", mixed))
            wide = library.nn.gelu(linear(f"{layer}.intermediate.dense", x), approximate=False)
            x = norm(f"{layer}.output", x + linear(f"{layer}.output.dense", wide))
        return x

    compiled = library.jit(encode)
    return lambda tokens, mask: np.asarray(compiled(params, tokens, mask))


def _onnx() -> Callable[[Any, Any], Any]:
    runtime = importlib.import_module("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = len(os.sched_getaffinity(0))
    session = runtime.InferenceSession(hf_hub_download(_ENCODER_ONNX, "onnx/model.onnx"), options)
    names = "input_ids", "attention_mask", "token_type_ids"
    return lambda tokens, mask: session.run(None, dict(zip(names, (tokens, mask, 0 * mask), strict=True)))[0]


def _encoder(name: str) -> Measured:
    encode, measured = _onnx() if name == "onnxruntime" else _bert(name), {}
    for batch, length in _BATCHES:
        tokens = np.random.default_rng(length).integers(1000, 30_000, (batch, length))
        mask = (np.arange(length) < length - 3 * np.arange(batch)[:, None]).astype(np.int64)
        measured[f"{batch} x {length} tokens"] = timed(lambda args=(tokens, mask): encode(*args))  # type: ignore[misc]
    return measured


_MODELS = {"gpt2": (_gpt2, ("tenzr", "jax")), "encoder": (_encoder, ("tenzr", "jax", "onnxruntime"))}


def _with_peak(f: Callable[..., Any], *args: Any) -> tuple[Any, int]:
    result = f(*args)
    # Unlike ru_maxrss, this figure does not start from the parent's.
    return result, int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) // 1024


def in_new_process(f: Callable[..., Any], *args: Any) -> tuple[Any, int]:
    """A call's result, and the peak memory of its process in MiB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(_with_peak, f, *args).result()


def compare(
    model: str, cases: Callable[[str], Measured], libraries: Sequence[str], flops: Mapping[str, int] = {}
) -> None:
    """Prints a table of the cases, with each library in a process of its own, and checks that they agree.

    For a case whose `flops` are known, it gives the share of the cores' float32 peak that those come to.
    """
    peak, runs = hardware.peak() if flops else 0.0, [in_new_process(cases, libraries[0])]
    # A shared machine's speed drifts, and a peak that is measured too low would flatter.
    peak = max(peak, hardware.peak()) if flops else 0.0
    runs += [in_new_process(cases, library) for library in libraries[1:]]
    titles = [*libraries, *(f"vs {peer}" for peer in libraries[1:]), *["of peak"] * bool(flops)]
    report.header(model, *titles)
    for case, (own, result) in runs[0][0].items():
        times = [measured[case][0] for measured, _ in runs]
        for (measured, _), peer in zip(runs, libraries, strict=True):
            np.testing.assert_allclose(
                result, measured[case][1], rtol=0, atol=1e-3, err_msg=f"{case} in {peer}"
            )
        share = [f"{flops[case] / own / peak:.0%}"] if case in flops else [""] * bool(flops)
        report.row(
            case, *map(report.duration, times), *(f"{theirs / own:.2f}" for theirs in times[1:]), *share
        )
    report.row("peak memory", *(f"{memory} MiB" for _, memory in runs), *[""] * (len(titles) - len(runs)))


def main(arguments: Sequence[str] = ()) -> None:
    """Prints a table for each model, or for the one named first, in the libraries named after it."""
    for model in arguments[:1] or _MODELS:
        if model not in _MODELS:
            sys.exit(__doc__)
        compare(
            model,
            _MODELS[model][0],
            arguments[1:] or _MODELS[model][1],
            _ENCODER_FLOPS if model == "encoder" else {},
        )


if __name__ == "__main__":
    main(sys.argv[1:])
