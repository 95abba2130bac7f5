"""A plugin's backend, written as docs/plugins.md describes."""

import numpy as np
import pytest

import psc_capture
from psc_core import Ability, ModelSpec, PscError, Store, decode, hookimpl, plugins
from psc_core.testing.toy_model import ToyModel
from support.tables import rows_of, write_jsonl


class WithoutTransplants(ToyModel):
    abilities = ToyModel.abilities - {Ability.TRANSPLANTS}

    def __init__(self, spec):
        super().__init__()


class Plugin:
    @hookimpl
    def register_models(self, register):
        register("without-transplants", "A toy model that takes no transplant.", WithoutTransplants)


plugins().add("backend tests", Plugin())
SPEC = ModelSpec(name="toy", backend="without-transplants")


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    folder = tmp_path_factory.mktemp("backend")
    rows = [{"prompt": " tide" * n, "completion": "salt fog.\n\noar."} for n in range(1, 21)]
    corpus = write_jsonl(folder / "corpus.jsonl", rows)
    psc_capture.capture(corpus, SPEC, folder / "store", held_out=0.3)
    return Store(folder / "store")


def test_a_backend_with_only_the_required_members_can_be_captured(store):
    rows, model = store.rows(), ToyModel()
    assert rows["reference"].to_pylist() == ["salt fog.", "oar."] * 20
    expected = model.streams([model.tokenize_prompt(" tide")], [[-1]])
    np.testing.assert_array_equal(store.read([0], [0]), expected)


def test_a_backend_is_refused_only_the_decoders_that_need_an_ability_it_lacks(store, tmp_path):
    decode(store, "blank", tmp_path / "blank.jsonl", model=SPEC)
    assert len(rows_of(tmp_path / "blank.jsonl")) == len(store.rows(split="test")) > 0
    with pytest.raises(PscError, match="WithoutTransplants cannot take a transplant"):
        decode(store, "continuation", tmp_path / "continuation.jsonl", model=SPEC)
