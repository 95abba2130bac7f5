import random

import pytest

from psc_core import Decoder, PscError, check_decoder, hookimpl, plugins


def last_value(batch):
    return batch.activations[:, -1, 0]


FAULTS = {
    "unseeded": (lambda batch: [str(random.random()) for _ in batch.seeds], "batch.seeds"),
    "centring": (
        lambda batch: list(map(str, last_value(batch) - last_value(batch).mean())),
        "other examples in its batch",
    ),
    "peeking": (lambda batch: [one.text for one in batch.references], "not in its `reads`"),
    "short": (lambda batch: ["one"], "a str or a Skip for each"),
    "numbers": (lambda batch: list(last_value(batch)), "a str or a Skip for each"),
}


class Faulty(Decoder):
    reads = ("activations",)

    def __init__(self, subject, fault: str):
        self.fault = fault

    def decode(self, batch):
        return FAULTS[self.fault][0](batch)

    @staticmethod
    @hookimpl
    def register_decoders(register):
        register("faulty", "For tests.", Faulty)


plugins().add("faults", Faulty)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_decoder_that_breaks_the_contract_is_told_how(fault):
    with pytest.raises(PscError, match=FAULTS[fault][1]):
        check_decoder("faulty", {"fault": fault})


@pytest.mark.parametrize("name", ["continuation", "blank", "cheat", "regenerated", "steered"])
def test_the_built_in_decoders_conform_on_the_toy_model_and_on_a_store(name, store):
    for source in (None, store.path):
        guesses = check_decoder(name, {"max_new_tokens": 4, "temperature": 1}, store=source)
        assert len(guesses) == 4
        assert len(set(guesses)) > 1
