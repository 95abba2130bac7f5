"""The machine's ceiling: the time of the multiplications by a model's weights, and nothing else."""

import torch
from transformers import AutoConfig, AutoModelForCausalLM

from measuring import seconds


def peak_flops(dtype: str) -> float:
    """The most that the machine does in large matrix products, in this precision."""
    device, side = ("cuda", 8192) if torch.cuda.is_available() else ("cpu", 2048)
    matrix = torch.rand(side, side).to(device, getattr(torch, dtype))
    fastest = min(seconds(lambda: (matrix @ matrix)[0, 0].item()) for _ in range(9))
    return 2 * side**3 / fastest


def least_seconds(model: str, flops: float, read: int, written: int = 0) -> float:
    """The time for so many tokens, of which only the written ones need the head."""
    with torch.device("meta"):
        outline = AutoModelForCausalLM.from_config(AutoConfig.from_pretrained(model))
    head = outline.get_output_embeddings().weight.numel()
    body = outline.num_parameters(exclude_embeddings=True)
    if not outline.config.tie_word_embeddings:
        body -= head
    return 2 * (read * body + written * (body + head)) / flops
