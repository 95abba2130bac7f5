"""llama.cpp's own batched benchmark, on the same weights in the same type."""

import json
import subprocess
import sys
from pathlib import Path

import torch
from huggingface_hub import snapshot_download

_TYPES = {"float32": "f32", "bfloat16": "bf16", "float16": "f16"}


def tokens_per_second(
    source: Path,
    model: str,
    dtype: str,
    batch_sizes: list[int],
    prompt_tokens: int,
    new_tokens: int,
    folder: Path,
) -> float:
    """Return the best rate of any batch size. The prompts' time counts, as in psc's figure.

    `source` is llama.cpp's folder, with `build/bin/llama-batched-bench` in it.
    """
    patterns = ["*.json", "*.safetensors", "*.txt", "*.jinja"]
    weights = model if Path(model).is_dir() else snapshot_download(model, allow_patterns=patterns)
    file = folder / "model.gguf"
    convert = [sys.executable, source / "convert_hf_to_gguf.py", weights, "--outfile", file]
    _output_of([*convert, "--outtype", _TYPES[dtype]])
    flags = {
        "-m": file,
        "-t": torch.get_num_threads(),
        "-npp": prompt_tokens,
        "-ntg": new_tokens,
        "-npl": ",".join(map(str, batch_sizes)),
        "-c": max(batch_sizes) * (prompt_tokens + new_tokens + 256),
        "--output-format": "jsonl",
    }
    command: list[object] = [source / "build/bin/llama-batched-bench"]
    for flag, value in flags.items():
        command += [flag, value]
    runs = [json.loads(line) for line in _output_of(command).splitlines() if line.startswith("{")]
    # `pl` is the batch size, `tg` the new tokens of each row, and `t` the seconds in all.
    return max(run["pl"] * run["tg"] / run["t"] for run in runs)


def _output_of(command: list[object]) -> str:
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if process.returncode:
        sys.exit(process.stderr)
    return process.stdout
