"""Maps, trained decoders and forecasts share one header, one writer and one reader."""

import json

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import save_file

from psc_core import Division, Forecast, ModelInfo, PscError, internal, load_forecast
from psc_core.store.checkpoints import DecoderHeader
from psc_maps import load_map

MODEL = ModelInfo(name="planted", revision="r1", layers=2, d_model=3, dtype="float32")
COMMON = {"settings": {}, "model": MODEL, "sites": ["mlp.1"], "unit": "paragraph"}
DECODER = DecoderHeader(**COMMON, decoder="mine", options={}, made_with=None)
FORECAST = internal.ForecastHeader(**COMMON, division=Division(), target="t", classes=[], spread=1)
PROMPT_KEYS = frozenset({"00000000ffff", "0123456789ab"})
WEIGHTS = {"weights": np.ones((3, 1)), "bias": np.zeros(1)}


def test_a_decoders_training_prompts_stay_apart_from_weights_of_the_same_name(tmp_path):
    path = tmp_path / "decoder.safetensors"
    internal.write_checkpoint(path, DECODER, {"trained_on": np.ones(2)}, PROMPT_KEYS)
    checkpoint = internal.read_checkpoint(path, DecoderHeader)
    assert checkpoint.header == DECODER
    assert checkpoint.trained_on == PROMPT_KEYS
    assert {name: tensor.tolist() for name, tensor in checkpoint.tensors.items()} == {
        "trained_on": [1, 1]
    }


def test_training_prompts_that_an_earlier_release_wrote_as_text_are_read(tmp_path):
    path = tmp_path / "decoder.safetensors"
    text = np.frombuffer(" ".join(PROMPT_KEYS).encode(), np.uint8)
    save_file({"psc.trained_on": text}, path, {"psc": DECODER.model_dump_json()})
    assert internal.read_checkpoint(path, DecoderHeader).trained_on == PROMPT_KEYS


def test_a_forecast_with_only_a_site_and_a_division_gets_the_common_fields(tmp_path):
    fields = FORECAST.model_dump(mode="json", exclude={"sites", "unit", "history"})
    save_file(WEIGHTS, tmp_path / internal.FORECAST_FILE, {"psc": json.dumps(fields)})
    assert load_forecast(tmp_path).header == FORECAST


def test_a_saved_forecast_names_its_site_for_other_tools(tmp_path):
    Forecast(FORECAST, **WEIGHTS).save(tmp_path)
    with safe_open(tmp_path / internal.FORECAST_FILE, "np") as file:
        assert json.loads(file.metadata()["psc"])["site"] == "mlp.1"
        assert set(file.keys()) == {"weights", "bias"}


@pytest.mark.parametrize(("load", "noun"), [(load_map, "map"), (load_forecast, "forecast")])
def test_a_checkpoint_of_another_kind_is_refused_by_name(tmp_path, load, noun):
    internal.write_checkpoint(tmp_path / "decoder.safetensors", DECODER, WEIGHTS)
    with pytest.raises(PscError, match=f"but not a {noun} from"):
        load(tmp_path / "decoder.safetensors")
