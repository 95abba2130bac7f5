"""Has a small language model write sentences around some keywords."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from psc_core.hub import loading

INSTRUCTION = "Write a sentence about: {}"
BIAS, TEMPERATURE, TOP_K, TOKENS = 5.0, 0.7, 20, 40
_SENTENCE = re.compile(r"[A-Z][^\n]*?[a-z0-9)]{2}[.!?](?=\s|$)")


@lru_cache(maxsize=1)
def _load(name: str) -> tuple[Any, Any]:
    from transformers import AutoModelForCausalLM, AutoTokenizer

    with loading(name):
        tokenizer = AutoTokenizer.from_pretrained(name, padding_side="left")
        model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer, model.to("cuda" if torch.cuda.is_available() else "cpu").eval()


def write_sentences(
    name: str, keywords: Sequence[list[str]], seeds: Sequence[int]
) -> list[list[str]]:
    """The whole sentences that the model writes for each list of keywords."""
    tokenizer, model = _load(name)
    prompts = [_prompt(tokenizer, words) for words in keywords]
    inputs = tokenizer(prompts, padding=True, add_special_tokens=False, return_tensors="pt")
    spellings = [
        [tokenizer.encode(f" {word}", add_special_tokens=False) for word in words]
        for words in keywords
    ]
    output = model.generate(
        **inputs.to(model.device),
        max_new_tokens=TOKENS,
        do_sample=False,
        logits_processor=[_Nudge(spellings, seeds)],
        pad_token_id=tokenizer.pad_token_id,
    )
    texts = tokenizer.batch_decode(output[:, inputs.input_ids.shape[1] :], skip_special_tokens=True)
    return [_SENTENCE.findall(text) for text in texts]


def _prompt(tokenizer: Any, words: list[str]) -> str:
    request = INSTRUCTION.format(", ".join(words))
    if not tokenizer.chat_template:
        return f"{request}\n\n"
    # Without a system message, a template inserts its own, which doubles the prompt.
    messages = [{"role": "system", "content": ""}, {"role": "user", "content": request}]
    return tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)


class _Nudge:
    """Favours the keywords not yet written, and samples each row from its own seed.

    The likeliest token after adding Gumbel noise is a sample, so `generate` can stay greedy.
    """

    def __init__(self, spellings: list[list[list[int]]], seeds: Sequence[int]) -> None:
        self._unused = spellings
        self._generators = [np.random.default_rng(seed) for seed in seeds]

    def __call__(self, tokens: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        favoured = set()
        for row, recent in enumerate(tokens[:, -8:].tolist()):
            self._unused[row] = [word for word in self._unused[row] if recent[-len(word) :] != word]
            for word in self._unused[row]:
                begun = max(n for n in range(len(word)) if n == 0 or recent[-n:] == word[:n])
                favoured.add((row, word[begun]))
        logits[[row for row, _ in favoured], [token for _, token in favoured]] += BIAS
        best, places = logits.topk(min(TOP_K, logits.shape[1]))
        noise = np.stack([generator.gumbel(size=best.shape[1]) for generator in self._generators])
        noisy = best / TEMPERATURE + best.new_tensor(noise)
        return torch.full_like(logits, -torch.inf).scatter_(1, places, noisy)
