import numpy as np
import pytest
import torch

from psc_capture import capture
from psc_core import PscError, decode, load_model
from psc_maps import Inputs, Training, fit_map, load_map
from psc_maps.fit import through_model
from psc_maps.map.soft_prompt import LENGTH, soft_request
from support.tables import rows_of


def fit(store, output, epochs=3, **settings):
    training = Training(soft_prompt=epochs)
    return fit_map(store, output, autoencoder="hashed", training=training, **settings)


@pytest.fixture(scope="module")
def checkpoint(tmp_path_factory, store):
    fit(store, path := tmp_path_factory.mktemp("soft") / "map.safetensors")
    return path


def test_training_lowers_the_soft_prompts_loss_and_map_info_shows_it(checkpoint, psc):
    history = load_map(checkpoint).header.soft_prompt_history
    assert history[0]["train_loss"] > history[1]["train_loss"] > history[2]["train_loss"]
    assert "Soft prompt" in psc("map", "info", checkpoint).out


def test_an_interrupted_soft_prompt_fit_resumes_to_the_same_weights(
    checkpoint, store, tmp_path, monkeypatch
):
    run_epochs, asked = through_model.run_epochs, []

    def stopping_once(network, optimizer, run_round, *others):
        def watched_round(number):
            asked.append(number)
            if asked == [0, 1]:
                raise KeyboardInterrupt
            return run_round(number)

        return run_epochs(network, optimizer, watched_round, *others)

    monkeypatch.setattr(through_model, "run_epochs", stopping_once)
    with pytest.raises(KeyboardInterrupt):
        fit(store, tmp_path / "map.safetensors")
    resumed = fit(store, tmp_path / "map.safetensors").soft_prompt.state_dict()
    torch.testing.assert_close(resumed, load_map(checkpoint).soft_prompt.state_dict())
    assert asked == [0, 1, 1, 2]
    assert not list(tmp_path.glob("*.soft"))


def test_soft_embeddings_stand_between_the_carriers_first_token_and_its_break(llama):
    model = load_model(llama)
    blank, stream = model.carrier(), np.zeros((4, model.info.d_model), np.float32)
    request = soft_request(model, stream[[0] * LENGTH], stream, [7, 8])
    assert request.tokens[:1] + request.tokens[1 + LENGTH :] == [*blank, 7, 8]
    places = [one.position for one in request.transplants]
    assert places == [*range(1, 1 + LENGTH), len(request.tokens) - 3]


def test_guided_uses_the_maps_soft_prompt(checkpoint, store, tmp_path):
    def guesses(file):
        options = {"checkpoint": file, "drafts": 1, "max_new_tokens": 6}
        decode(store, "guided", output := tmp_path / f"{file.stem}.jsonl", options=options)
        return [row["text"] for row in rows_of(output)]

    changed = load_map(checkpoint)
    changed.soft_prompt.size *= -1
    changed.save(tmp_path / "changed.safetensors")
    assert guesses(tmp_path / "changed.safetensors") != guesses(checkpoint)


def test_a_soft_prompt_is_refused_with_context_inputs_or_missing_sites(
    store, corpus, llama, tmp_path
):
    with pytest.raises(PscError, match="--inputs activations"):
        fit(store, tmp_path / "m.safetensors", inputs=Inputs(reads="both"))
    capture(corpus, llama, tmp_path / "part", layers="2", held_out=0.2)
    with pytest.raises(PscError, match="A soft prompt needs"):
        fit(tmp_path / "part", tmp_path / "m.safetensors")
