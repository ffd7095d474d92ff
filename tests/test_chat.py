"""The chat example against Hugging Face's own implementation, with the published weights."""

import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tenzr

PATH = Path(__file__).parents[1] / "examples" / "chat.py"
example = runpy.run_path(str(PATH))
QUESTION = "What is the capital of France?"


def test_the_prompt_and_the_logits_match_transformers():
    import torch
    from transformers import AutoTokenizer, LlamaForCausalLM

    folder, (llama, params) = example["locate"](), example["load"]()
    tokenizer, text = AutoTokenizer.from_pretrained(folder), example["conversation"](folder, QUESTION)
    messages = [{"role": "user", "content": QUESTION}]
    assert text == tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    tokens = np.int32(tokenizer.encode(text))
    with torch.no_grad():
        theirs = LlamaForCausalLM.from_pretrained(folder, dtype=torch.float32)(torch.tensor(tokens)[None])
    logits, cache = llama.step(params, llama.empty_cache(64), tokens[:-1], 0)
    ours = tenzr.numpy.stack([logits, llama.step(params, cache, tokens[-1:], len(tokens) - 1)[0]])
    np.testing.assert_allclose(ours, theirs.logits[0, -2:].numpy(), rtol=0, atol=1e-3)


def test_it_answers_in_every_format_and_int8_takes_under_half_the_memory():
    program = (
        f"import runpy; runpy.run_path({str(PATH)!r})['main'](); print(open('/proc/self/status').read())"
    )
    peaks = {}
    for weights in example["FORMATS"]:
        command = [sys.executable, "-c", program, QUESTION, "--weights", weights, "--tokens", "12"]
        output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        assert "Paris" in output
        peaks[weights] = int(output.partition("VmHWM:")[2].split()[0])
    assert peaks["int8"] < peaks["f32"] / 2


def test_a_folder_without_a_model_is_refused(tmp_path, capsys):
    with pytest.raises(SystemExit):
        example["main"](["--model", str(tmp_path)])
    assert "has no config.json" in capsys.readouterr().err
