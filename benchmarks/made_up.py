"""Made-up text, and small random models, for benchmarks of what surrounds the model's passes."""

import json
import random
from collections.abc import Iterable
from pathlib import Path

SMALL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WORDS = ["the", "tide", "went", "out", "and", "left", "salt", "on", "every", "rope"]


def random_paragraphs(draw: random.Random, count: int) -> str:
    return "\n\n".join(" ".join(draw.choices(WORDS, k=12)) + "." for _ in range(count))


def write_jsonl(path: Path, rows: Iterable[dict]) -> None:
    with path.open("w", encoding="utf-8") as file:
        for row in rows:
            print(json.dumps(row), file=file)


def save_random_model(folder: Path | str, tokenizer_name: str, **config: int) -> None:
    """Save a Llama with a real tokeniser. `config` changes its sizes."""
    # A child's peak memory starts from its parent's, so a parent that measures imports no torch.
    from transformers import AutoTokenizer, LlamaConfig, LlamaForCausalLM

    tokenizer = AutoTokenizer.from_pretrained(tokenizer_name)
    usual = {
        "vocab_size": len(tokenizer),
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "max_position_embeddings": 2**15,
    }
    LlamaForCausalLM(LlamaConfig(**usual | config)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)


def save_llama_shape(folder: Path) -> str:
    """A random model of Llama-3.2-3B's shape."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

    config = LlamaConfig(
        hidden_size=3072,
        intermediate_size=8192,
        num_hidden_layers=28,
        num_attention_heads=24,
        num_key_value_heads=8,
        vocab_size=128256,
        max_position_embeddings=8192,
        tie_word_embeddings=True,
    )
    AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(folder)
    AutoTokenizer.from_pretrained(SMALL_MODEL).save_pretrained(folder)
    return str(folder)
