"""llama.cpp's own batched benchmark, on the same weights in the same type."""

import json
import subprocess
import sys
from pathlib import Path

import torch
from huggingface_hub import snapshot_download

_TYPES = {"float32": "f32", "bfloat16": "bf16", "float16": "f16"}


def tokens_per_second(
    source: Path, model: str, dtype: str, sizes: list[int], prompt: int, written: int, folder: Path
) -> float:
    """At the best of the batch `sizes`, and counting the prompts' time, as psc's figure does.

    `source` is llama.cpp's folder, with `build/bin/llama-batched-bench` in it.
    """
    patterns = ["*.json", "*.safetensors", "*.txt", "*.jinja"]
    weights = model if Path(model).is_dir() else snapshot_download(model, allow_patterns=patterns)
    file = folder / "model.gguf"
    convert = [sys.executable, source / "convert_hf_to_gguf.py", weights, "--outfile", file]
    _output(*convert, "--outtype", _TYPES[dtype])
    lines = _output(
        *(source / "build/bin/llama-batched-bench", "-m", file, "-t", torch.get_num_threads()),
        *("-npp", prompt, "-ntg", written, "-npl", ",".join(map(str, sizes))),
        *("-c", max(sizes) * (prompt + written + 256), "--output-format", "jsonl"),
    ).splitlines()
    results = [json.loads(line) for line in lines if line.startswith("{")]
    return max(one["pl"] * one["tg"] / one["t"] for one in results)


def _output(*command: object) -> str:
    ran = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if ran.returncode:
        sys.exit(ran.stderr)
    return ran.stdout
