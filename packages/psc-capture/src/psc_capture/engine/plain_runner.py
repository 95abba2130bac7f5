"""The plain way to make the engine's passes: transformers' `generate`, with the model's own cache.

It works for any architecture, and through a trace alone. psc reads each step's logits, draws the
token itself, and hands back logits that leave a greedy `generate` no other choice.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch

from psc_capture.tracing.layout import Layout, logits_of
from psc_capture.tracing.passes import overwrite
from psc_capture.tracing.prompts import Prompt, gather_patches, shifted

_ONLY_GREEDY = {
    "do_sample": False,
    "num_beams": 1,
    "repetition_penalty": 1.0,
    "no_repeat_ngram_size": 0,
    "suppress_tokens": None,
    "begin_suppress_tokens": None,
    "bad_words_ids": None,
    "sequence_bias": None,
    "forced_bos_token_id": None,
    "stop_strings": None,
    "max_time": None,
}
"""Overrides whatever in a model's generation config would interfere with psc's choice."""
_CERTAIN = 1e4
"""A logit so large that `generate` has to take its token."""


def run_plain(
    model: Any,
    layout: Layout,
    prompts: list[Prompt],
    max_steps: int,
    choose: Callable[[torch.Tensor], list[int] | None],
) -> None:
    """Continue the prompts as one batch, padded on the left.

    `choose` turns a step's `[rows, vocabulary]` logits into each row's token, or None to end.
    """
    width = max(len(prompt["tokens"]) for prompt in prompts)
    paddings, texts, transplants = [], [], []
    for prompt in prompts:
        padding = width - len(prompt["tokens"])
        paddings.append(padding)
        texts.append([prompt["tokens"][0]] * padding + prompt["tokens"])
        transplants.append(shifted(prompt["transplants"], padding))
    patches = gather_patches(transplants)
    inputs = {
        "input_ids": torch.tensor(texts),
        "attention_mask": (torch.arange(width) >= torch.tensor(paddings)[:, None]).long(),
        "max_new_tokens": max_steps,
        "use_cache": True,
        "disable_compile": True,
    }
    head = layout["head"]
    with model.generate(**inputs, **_ONLY_GREEDY) as tracer:
        overwrite(model, layout, patches, width)
        for _ in tracer.iter[:max_steps]:
            # The head's output is overwritten where possible, since the model's output holds a
            # cache, which must not be read on NDIF.
            if head:
                scores = model.get(head["path"]).output[:, -1]
                tokens = choose(logits_of(head, scores))
            else:
                scores = model.output.logits[:, -1]
                tokens = choose(scores)
            if tokens is None:
                if layout["may_stop_early"]:
                    tracer.stop()
                break
            # Changed in place, these scores are the ones from which `generate` chooses.
            scores.fill_(-_CERTAIN)
            scores[list(range(len(prompts))), tokens] = _CERTAIN
