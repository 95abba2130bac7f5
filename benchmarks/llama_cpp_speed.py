"""llama.cpp's own batched benchmark, on the same weights."""

import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import torch
from huggingface_hub import snapshot_download

_TYPES = {"float32": "f32", "bfloat16": "bf16", "float16": "f16"}


@dataclass(frozen=True)
class Run:
    rows: int
    prompt_seconds: float
    writing_seconds: float


class LlamaCpp:
    """A model that has been converted, into `folder`, to weights of a type.

    `source` is llama.cpp's folder, with `build/bin/llama-batched-bench` in it.
    """

    def __init__(self, source: Path, model: str, dtype: str, folder: Path) -> None:
        self._program = source / "build/bin/llama-batched-bench"
        self._file = folder / "model.gguf"
        if not Path(model).is_dir():
            patterns = ["*.json", "*.safetensors", "*.txt", "*.jinja"]
            model = snapshot_download(model, allow_patterns=patterns)
        convert = [sys.executable, source / "convert_hf_to_gguf.py", model]
        _output_of([*convert, "--outfile", self._file, "--outtype", _TYPES[dtype]])

    def run(
        self, batch_sizes: list[int], prompt_tokens: int, steps: int, shares_prompt: bool = False
    ) -> list[Run]:
        """A run for each batch size. A prompt that the rows share is read once and kept once."""
        rows = max(batch_sizes)
        context = rows * (prompt_tokens + steps + 256)
        if shares_prompt:
            context = prompt_tokens + rows * steps + 256
        flags = {
            "-m": self._file,
            "-t": torch.get_num_threads(),
            "-npp": prompt_tokens,
            "-ntg": steps,
            "-npl": ",".join(map(str, batch_sizes)),
            "-c": context,
            "--output-format": "jsonl",
        }
        command: list[object] = [self._program]
        for flag, value in flags.items():
            command += [flag, value]
        if shares_prompt:
            command += ["-pps", "-kvu"]
        lines = [line for line in _output_of(command).splitlines() if line.startswith("{")]
        return [Run(run["pl"], run["t_pp"], run["t_tg"]) for run in map(json.loads, lines)]


def _output_of(command: list[object]) -> str:
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True)
    if process.returncode:
        sys.exit(process.stderr)
    return process.stdout
