"""The plain way to write: transformers' own `generate`, with the model's own cache.

It works for any architecture and through a trace alone. psc reads each step's logits, draws the
token itself, and hands back logits that leave a greedy `generate` no other choice.
"""

from __future__ import annotations

from typing import Any

import torch

from psc_capture.model.hosted.prompts import Prompt, find_patches
from psc_capture.model.hosted.traces import Layout, overwrite

_GREEDY = {"do_sample": False, "num_beams": 1, "repetition_penalty": 1.0, "no_repeat_ngram_size": 0}
_UNSET = ("suppress_tokens", "begin_suppress_tokens", "bad_words_ids", "sequence_bias")
_UNSET_TOO = ("forced_bos_token_id", "stop_strings", "max_time")
_CERTAIN = 1e4


def run_generate(
    model: Any, layout: Layout, prompts: list[Prompt], steps: int, choose: Any
) -> None:
    """`choose` takes `[rows, vocabulary]` logits, and returns each row's token, or None to end."""
    width = max(len(one["tokens"]) for one in prompts)
    gaps = [width - len(one["tokens"]) for one in prompts]
    shifted: list[Prompt] = [
        {
            # With one more at the end, so that every transplant counts as before the last.
            "tokens": one["tokens"][:1] * gap + one["tokens"] + [0],
            "transplants": [(place + gap, *rest) for place, *rest in one["transplants"]],  # type: ignore[misc]
        }
        for one, gap in zip(prompts, gaps, strict=True)
    ]
    patches = find_patches(shifted, last=False)
    inputs = {
        "input_ids": torch.tensor([one["tokens"][:-1] for one in shifted]),
        "attention_mask": (torch.arange(width) >= torch.tensor(gaps)[:, None]).long(),
        "max_new_tokens": steps,
        "use_cache": True,
        "disable_compile": True,
    }
    head = layout["head"]
    with model.generate(**inputs, **_GREEDY, **dict.fromkeys(_UNSET + _UNSET_TOO)) as tracer:
        overwrite(model, layout, patches, width)
        for _ in tracer.iter[:steps]:
            scores = (model.get(head[0]).output if head else model.output.logits)[:, -1]
            logits = scores * head[1] if head else scores
            tokens = choose(head[2] * (logits / head[2]).tanh() if head and head[2] else logits)
            if tokens is None and layout["stops"]:
                tracer.stop()
            if tokens is None:
                break
            scores.fill_(-_CERTAIN)
            scores[list(range(len(prompts))), tokens] = _CERTAIN
