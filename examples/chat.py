"""Streams the answer of a Llama-style chat model, from the Hugging Face hub or a folder.

    scripts/run examples/chat.py --weights int8 "Why is the sky blue?"

`expand` is all that the model knows of quantisation. It is ordinary array code, and each product runs it in
registers as the weights stream by. The model uses only names that JAX has too: `Llama(config, jax)` runs it
there.
"""

import argparse
import json
import math
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401  With it, safetensors can give bfloat16 to NumPy.
import numpy as np
from huggingface_hub import snapshot_download
from huggingface_hub.errors import HfHubHTTPError
from jinja2.sandbox import ImmutableSandboxedEnvironment
from safetensors import SafetensorError, safe_open
from tokenizers import Tokenizer
from tokenizers.decoders import DecodeStream

import tenzr

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
FILES = ["config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"]
FORMATS = ("f32", "bf16", "int8", "int4")

# The weights of a row that share a scale in int4.
GROUP = 32

Array = Any
# A matrix, or its integers and their scales.
Weight = Any
Params = dict[str, Weight]
Cache = list[tuple[Array, Array]]


def locate(model: str = MODEL) -> Path:
    """The folder with a model's files: `model` itself, or its download from the hub."""
    folder = Path(model) if Path(model).is_dir() else Path(snapshot_download(model, allow_patterns=FILES))
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        raise FileNotFoundError(f"{model} has no {' and no '.join(missing)}")
    return folder


def compress(xp: Any, matrix: Array, weights: str) -> Weight:
    """A matrix in one of the `FORMATS`. int8 has a scale for each row, and int4 two weights in each byte."""
    if weights in ("f32", "bf16"):
        return matrix.astype("float32" if weights == "f32" else "bfloat16")
    rows = matrix.astype("float32")
    if weights == "int8":
        scale = xp.maximum(abs(rows).max(-1, keepdims=True), 1e-20) / 127
        return xp.round(rows / scale).astype("int8"), scale
    groups = rows.reshape(len(rows), -1, GROUP)
    # The weight of the greatest size becomes -8, so that all 16 levels are in use.
    high, low = groups.max(-1, keepdims=True), groups.min(-1, keepdims=True)
    scale = (xp.where(high > -low, high, low) / -8).astype("float16")
    levels = (xp.clip(xp.round(groups / xp.where(scale == 0, 1, scale)), -8, 7) + 8).astype("uint8")
    return levels[..., : GROUP // 2] | levels[..., GROUP // 2 :] << 4, scale


def expand(xp: Any, weight: Weight) -> Array:
    """The float32 matrix that `compress` stands for."""
    if not isinstance(weight, tuple):
        return weight.astype("float32")
    values, scale = weight
    if values.dtype == "uint8":
        values = xp.concatenate([values & 15, values >> 4], axis=-1).astype("int8") - 8
    return (values.astype("float32") * scale.astype("float32")).reshape(len(values), -1)


class Llama:
    """The model's functions. `library` is tenzr, or anything with JAX's names."""

    def __init__(self, config: dict[str, Any], library: Any = tenzr) -> None:
        if (config.get("model_type"), config.get("hidden_act")) != ("llama", "silu"):
            raise ValueError("this is not a Llama model with the usual activation, silu")
        rope = config.get("rope_scaling") or config.get("rope_parameters") or {}
        if (
            config.get("attention_bias")
            or config.get("mlp_bias")
            or rope.get("rope_type", rope.get("type", "default")) != "default"
        ):
            raise ValueError("this model has biases or scaled positions, which the example leaves out")
        self.config, self.theta = config, rope.get("rope_theta", config.get("rope_theta", 10_000))
        self.heads = config.get("num_key_value_heads") or config["num_attention_heads"]
        self.size = config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"]
        self.np, self.nn = library.numpy, library.nn
        self.lax = library.plax if library is tenzr else library.lax
        self.step = library.jit(self.next_logits, donate_argnums=1)

    def norm(self, params: Params, name: str, x: Array) -> Array:
        """Normalisation by the root mean square."""
        square = (x * x).mean(axis=-1, keepdims=True)
        return x * self.lax.rsqrt(square + self.config["rms_norm_eps"]) * params[f"{name}.weight"]

    def linear(self, params: Params, name: str, x: Array) -> Array:
        """A linear map."""
        return x @ expand(self.np, params[f"{name}.weight"]).T

    def rotate(self, x: Array, angles: Array) -> Array:
        """Rotary positions, on `[length, heads, size]`."""
        first, second = self.np.split(x, 2, axis=-1)
        cos, sin = self.np.cos(angles), self.np.sin(angles)
        return self.np.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)

    def attend(self, q: Array, k: Array, v: Array, positions: Array) -> Array:
        """Causal attention in which groups of queries share a head of the cache, `[heads, length, size]`."""
        q = q.reshape(len(q), self.heads, -1, self.size)
        scores = self.np.einsum("qhgd,hkd->hgqk", q, k) / math.sqrt(self.size)
        visible = self.np.arange(k.shape[1]) <= positions[:, None]
        weights = self.nn.softmax(self.np.where(visible, scores, -math.inf), axis=-1)
        return self.np.einsum("hgqk,hkd->qhgd", weights, v).reshape(len(q), -1)

    def hidden(self, params: Params, cache: Cache, tokens: Array, start: Array) -> tuple[Array, Cache]:
        """The last layer's states for tokens from position `start` on, and the cache with those in it."""
        positions = start + self.np.arange(len(tokens))
        angles = positions[:, None, None] * self.theta ** (-self.np.arange(0, self.size, 2) / self.size)
        x, updated = expand(self.np, params["embed_tokens.weight"])[tokens], []
        for layer, pair in enumerate(cache):
            name = f"layers.{layer}"
            h = self.norm(params, f"{name}.input_layernorm", x)
            q, k, v = (
                self.linear(params, f"{name}.self_attn.{part}_proj", h).reshape(len(h), -1, self.size)
                for part in "qkv"
            )
            k, v = (
                self.lax.dynamic_update_slice_in_dim(old, new.swapaxes(0, 1), start, axis=1)
                for old, new in zip(pair, (self.rotate(k, angles), v))
            )
            updated.append((k, v))
            x = x + self.linear(
                params, f"{name}.self_attn.o_proj", self.attend(self.rotate(q, angles), k, v, positions)
            )
            h = self.norm(params, f"{name}.post_attention_layernorm", x)
            gate, up = (self.linear(params, f"{name}.mlp.{part}_proj", h) for part in ("gate", "up"))
            x = x + self.linear(params, f"{name}.mlp.down_proj", self.nn.silu(gate) * up)
        return self.norm(params, "norm", x), updated

    def unembed(self, params: Params, x: Array) -> Array:
        """Logits from states. Small models use the token embeddings for this too."""
        return self.linear(params, "lm_head" if "lm_head.weight" in params else "embed_tokens", x)

    def empty_cache(self, length: int) -> Cache:
        """Room for the keys and values of `length` tokens."""
        shape = (self.heads, length, self.size)
        return [(self.np.zeros(shape), self.np.zeros(shape)) for _ in range(self.config["num_hidden_layers"])]

    def next_logits(self, params: Params, cache: Cache, tokens: Array, start: Array) -> tuple[Array, Cache]:
        """Adds tokens to the cache, and gives the logits after the last. `step` is this function, jitted."""
        x, cache = self.hidden(params, cache, tokens, start)
        return self.unembed(params, x[-1]), cache

    def generate(self, params: Params, prompt: Sequence[int], count: int) -> Iterator[int]:
        """Yields the likeliest `count` tokens that continue a prompt, one after another."""
        limit = self.config["max_position_embeddings"]
        if not prompt or count < 1 or len(prompt) + count > limit:
            raise ValueError(
                f"the prompt has {len(prompt)} tokens and {count} more are asked for; "
                f"each must be at least 1, and together at most {limit}"
            )
        cache, tokens, start = self.empty_cache(math.ceil((len(prompt) + count) / 64) * 64), list(prompt), 0
        for _ in range(count):
            logits, cache = self.step(params, cache, np.array(tokens, np.int32), start)
            tokens, start = [int(np.asarray(logits).argmax())], start + len(tokens)
            yield tokens[0]


def load(model: str = MODEL, weights: str = "f32", library: Any = tenzr) -> tuple[Llama, Params]:
    """A model, and its parameters by name with the matrices in one of the `FORMATS`."""
    folder, xp = locate(model), library.numpy
    llama, params = Llama(json.loads((folder / "config.json").read_bytes()), library), {}
    convert = library.jit(lambda matrix, weights: compress(xp, matrix, weights), static_argnums=1)
    with safe_open(folder / "model.safetensors", framework="numpy", backend="pread") as file:
        for name in file.keys():
            value = file.get_tensor(name)
            # Four bits would cost the embeddings most, and a row must be whole groups.
            is_delicate = "layers" not in name or value.shape[-1] % GROUP
            own = "f32" if value.ndim == 1 else "int8" if weights == "int4" and is_delicate else weights
            params[name.removeprefix("model.")] = library.block_until_ready(convert(value, own))
    return llama, params


def conversation(folder: Path, question: str) -> str:
    """A question in the form on which the model was trained."""
    settings = json.loads((folder / "tokenizer_config.json").read_bytes())
    if not isinstance(settings.get("chat_template"), str):
        raise ValueError("this model's tokenizer_config.json has no chat template")
    template = ImmutableSandboxedEnvironment(trim_blocks=True, lstrip_blocks=True).from_string(
        settings["chat_template"]
    )
    return template.render(
        settings, messages=[{"role": "user", "content": question}], add_generation_prompt=True
    )


def main(arguments: Sequence[str] | None = None) -> None:
    """Answers the question on the command line."""
    parser = argparse.ArgumentParser(description="Streams a chat model's answer.")
    parser.add_argument("question", nargs="?", default="Why is the sky blue?")
    parser.add_argument(
        "--model", default=MODEL, help="a name on the hub, or a folder (default: %(default)s)"
    )
    parser.add_argument(
        "--weights", choices=FORMATS, default="bf16", help="how to hold them (default: %(default)s)"
    )
    parser.add_argument("--tokens", type=int, default=200, help="the most to generate (default: %(default)s)")
    options, times = parser.parse_args(arguments), []
    try:
        folder = locate(options.model)
        llama, params = load(str(folder), options.weights)
        tokenizer, stream = (
            Tokenizer.from_file(str(folder / "tokenizer.json")),
            DecodeStream(skip_special_tokens=True),
        )
        prompt = tokenizer.encode(conversation(folder, options.question), add_special_tokens=False).ids
        for token in llama.generate(params, prompt, options.tokens):
            if token in np.ravel(llama.config.get("eos_token_id", ())):
                break
            print(stream.step(tokenizer, token) or "", end="", flush=True)
            times.append(time.perf_counter())
    except (OSError, ValueError, HfHubHTTPError, SafetensorError) as error:
        parser.exit(1, f"{parser.prog}: {error}\n")
    print()
    if len(times) > 2:
        print(f"\n{1 / np.median(np.diff(times)):.0f} tokens a second", file=sys.stderr)


if __name__ == "__main__":
    main()
