"""The words that the oracle reads from the activations through the logit lens."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from psc_core import Batch, PscError, load_model
from psc_core.contracts.batch import Reference
from psc_maps.map.hints import Hints, has_logit_lens
from psc_maps.map.soft_prompt import HintedPrompt
from support import tiny


@pytest.fixture(scope="module")
def model(llama):
    return load_model(llama)


@pytest.fixture(scope="module")
def head(llama):
    rows = tiny.plain(llama)[0].lm_head.weight.detach()
    return rows / rows.std()


@pytest.fixture(scope="module")
def words(model, head):
    """The tokens that are words, with one spelling of each."""
    spellings = {model.detokenize([token]).strip().lower(): token for token in range(len(head))}
    return [token for word, token in spellings.items() if word.isascii() and word.isalpha()]


def planted(head, topics, sites):
    """Noise at every site but the second, which holds the head's row of each topic."""
    generator = torch.Generator().manual_seed(0)
    contributions = torch.randn(len(topics), sites, head.shape[1], generator=generator)
    contributions[:, 1] = head[topics] + 0.1 * contributions[:, 1]
    return contributions


def spell(model, tokens):
    return [model.detokenize([token]).strip().lower() for token in tokens]


def test_hints_name_topics_that_training_never_met(model, head, words):
    unseen, seen = words[:10], words[10:] * 4
    hints = Hints(model, sites=4, count=3)
    hints.fit(planted(head, seen, 4), [[topic, 0] for topic in seen])
    assert [tokens[0] for tokens in hints(planted(head, unseen, 4))] == unseen


def test_hints_are_distinct_words(model, head, words):
    hints = Hints(model, sites=4, count=8)
    hints.fit(planted(head, words, 4), [[topic] for topic in words])
    for tokens in hints(planted(head, list(range(len(head))), 4)):
        spelt = spell(model, tokens)
        assert len(set(spelt)) == len(spelt) == 8
        assert all(word.replace("_", "a").isalnum() for word in spelt)


def test_hints_come_before_the_soft_prompt_and_the_transplant(model, head, words):
    prompt = HintedPrompt(model, length=2, sites_per_layer=2, hints=3)
    added = planted(head, words, len(prompt.mean))
    streams = torch.nn.functional.pad(added, (0, 0, 1, 0)).cumsum(1).numpy()
    references = [Reference("", [topic]) for topic in words]
    batch = Batch([0] * len(words), activations=streams, reference=references)
    prompt.calibrate(batch, head.numpy())
    _, [request] = prompt.requests(model, batch.take([5]), following=[[7, 8]])
    assert request.tokens[1] == words[5]
    last_of_carrier = len(request.tokens) - 3
    assert [given.position for given in request.transplants] == [4, 5, last_of_carrier]


def test_constant_activations_give_a_finite_mix(model, head):
    hints = Hints(model, sites=2, count=3)
    hints.fit(torch.zeros(2, 2, head.shape[1]), [[5], [5]])
    assert np.isfinite(hints.mix.numpy()).all()


def test_a_model_without_a_logit_lens_goes_without_hints(model, capsys):
    def refuse(vectors):
        raise PscError("It has no logit lens.")

    assert has_logit_lens(model)
    assert not has_logit_lens(SimpleNamespace(info=model.info, unembed=refuse))
    assert "without hints" in capsys.readouterr().err
