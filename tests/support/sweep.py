"""Tries psc on a tiny model of an architecture, against transformers' own pass and `generate`."""

import numpy as np
import torch

from psc_core import PscError, Request, Sampling, Transplant, block_sites, load_model

GREEDY = Sampling(max_new_tokens=6, temperature=0, one_paragraph=False)
LONG = list(range(40, 59))
PROMPTS = [LONG, LONG[5:8], LONG[:9], [0, 77]]


def first(output):
    return output[0] if isinstance(output, tuple) else output


def by_token(stream):
    """`[tokens, values]` of one row."""
    stream = first(stream)
    return stream.movedim(list(stream.shape).index(len(LONG)), 0).flatten(1).clone()


def compare(folder, plain):
    """Asserts that all which psc does with a model is right. Returns its remarks and refusals."""
    model = load_model(str(folder), dtype="float32")
    sites = block_sites(model.info.layers)
    streams = model.streams([LONG], [range(len(LONG))], sites)
    blocks, seen = plain.get_submodule(model.runtime.structure.layout["blocks"]), []
    hooks = [
        block.register_forward_hook(lambda *call: seen.append(by_token(call[2])))
        for block in blocks
    ]
    logits = plain(input_ids=torch.tensor([LONG]), use_cache=False).logits[0]
    for hook in hooks:
        hook.remove()
    scale = float(np.abs(streams).max())
    np.testing.assert_allclose(streams[:, 1:], torch.stack(seen, 1), atol=1e-4 * scale)
    padded = model.streams([LONG[::-1], LONG[:5]], [[-1], range(5)], sites)[1:]
    np.testing.assert_allclose(padded, streams[:5], atol=1e-4 * scale)
    try:
        together = model.generate(list(map(Request, PROMPTS)), GREEDY)
        for tokens, ours in zip(PROMPTS, together, strict=True):
            given = torch.tensor([tokens])
            theirs = plain.generate(
                given, attention_mask=torch.ones_like(given), max_new_tokens=6, do_sample=False
            )
            assert ours.tokens == [
                token for token in theirs[0, len(tokens) :].tolist() if token != 1
            ]
        assert model.generate([Request(PROMPTS[1])], GREEDY) == together[1:2]
        moved = Request(model.carrier(), transplants=[Transplant(streams[-1])])
        written = model.generate([moved, Request(LONG)], GREEDY)[0]
        assert written.tokens[:1] == together[0].tokens[:1]
        np.testing.assert_allclose(
            model.unembed(streams[:, -1]), logits, atol=1e-3 * logits.abs().max()
        )
    except PscError as error:
        return [*model.runtime.structure.remarks, str(error).partition(": ")[2].rstrip(".")]
    return model.runtime.structure.remarks
