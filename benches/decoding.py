"""SmolLM2's tokens a second in each format of weights, beside JAX, llama.cpp and the memory's bandwidth.

python -m benches.decoding [library ...]

llama.cpp runs if its `llama-bench` is on the PATH. It gets the same weights in its own nearest formats.
"""

from __future__ import annotations

import importlib
import json
import runpy
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from . import hardware, report
from .published import in_new_process

_EXAMPLE = Path(__file__).parents[1] / "examples" / "chat.py"
_GGUF_TYPES = {"f32": "F32", "bf16": "BF16", "int8": "Q8_0", "int4": "Q4_0"}
_PROMPT, _TOKENS = 16, 48


def _generate(library: str, weights: str) -> tuple[float, int, Any]:
    """The tokens a second, the bytes of the weights, and the logits after the prompt."""
    module = importlib.import_module(library)
    llama, params = runpy.run_path(str(_EXAMPLE))["load"](weights=weights, library=module)
    prompt = np.arange(1000, 1000 + _PROMPT, dtype=np.int32)
    moments = [time.perf_counter() for _ in llama.generate(params, prompt.tolist(), _TOKENS)]
    cache = llama.step(params, llama.empty_cache(_PROMPT + _TOKENS), prompt, 0)[1]
    logits = np.asarray(llama.step(params, cache, prompt[:1], _PROMPT)[0])
    return 1 / float(np.median(np.diff(moments))), sum(x.nbytes for x in module.tree.leaves(params)), logits


def _llama_cpp(weights: str) -> float:
    gguf, example = importlib.import_module("gguf"), runpy.run_path(str(_EXAMPLE))
    llama, params = example["load"](weights="bf16")
    config, kind = llama.config, gguf.GGMLQuantizationType[_GGUF_TYPES[weights]]
    with tempfile.NamedTemporaryFile(suffix=".gguf") as file:
        writer = gguf.GGUFWriter(file.name, "llama")
        writer.add_tokenizer_model("none")
        writer.add_vocab_size(config["vocab_size"])
        writer.add_context_length(config["max_position_embeddings"])
        writer.add_embedding_length(config["hidden_size"])
        writer.add_feed_forward_length(config["intermediate_size"])
        writer.add_block_count(config["num_hidden_layers"])
        writer.add_head_count(config["num_attention_heads"])
        writer.add_head_count_kv(llama.heads)
        writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
        names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
        for name, value in params.items():
            own = kind if "layers" in name or weights != "int4" else gguf.GGMLQuantizationType.Q8_0
            own = own if value.ndim == 2 else gguf.GGMLQuantizationType.F32
            data = gguf.quantize(np.asarray(value, np.float32), own)
            writer.add_tensor(names.get_name(f"model.{name}", [".weight"]), data, raw_dtype=own)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
        command = f"llama-bench -p 0 -n {_TOKENS} -r 3 -t {hardware.CORES} -o json -m".split()
        output = subprocess.run([*command, file.name], check=True, capture_output=True).stdout
    return float(np.median(json.loads(output)[0]["samples_ts"]))


def main(libraries: Sequence[str] = ()) -> None:
    """Prints a row for each format."""
    libraries = libraries or ["tenzr", "jax", *["llama.cpp"] * bool(shutil.which("llama-bench"))]
    report.header("tokens a second", *libraries, "GB/s", "bandwidth", "share", "peak MiB")
    for weights in _GGUF_TYPES:
        limit = hardware.bandwidth()
        (own, size, logits), peak = in_new_process(_generate, libraries[0], weights)
        limit, rates = (limit + hardware.bandwidth()) / 2, [own]
        for peer in libraries[1:]:
            if peer == "llama.cpp":
                rates.append(in_new_process(_llama_cpp, weights)[0])
                continue
            rate, _, theirs = in_new_process(_generate, peer, weights)[0]
            # Each library rounds the weights itself, and may break a tie the other way.
            np.testing.assert_allclose(logits, theirs, atol=0.5 if "int" in weights else 1e-3, err_msg=peer)
            rates.append(rate)
        streams = (f"{own * size / 1e9:.1f}", f"{limit / 1e9:.1f}", f"{own * size / limit:.0%}")
        report.row(weights, *(f"{rate:.0f}" for rate in rates), *streams, str(peak))


if __name__ == "__main__":
    main(sys.argv[1:])
