"""Frames and arrays, objects that show themselves, and the notebook that is shipped."""

import nbformat
import numpy as np
import pytest
from IPython.core.formatters import DisplayFormatter
from nbclient import NotebookClient
from safetensors.numpy import load_file

from psc_core import PscError, Store, decode, peek
from psc_eval import evaluate
from psc_maps import Inputs, fit_map, forecast
from support.chats import prepare_notebook
from support.labelled import labelled_store
from support.manual import ROOT


def test_a_frames_rows_find_their_own_activations(planted):
    """The first value of `embed` numbers the rows."""
    frame = planted.frame()
    assert list(planted.activations("embed")[:, 0]) == list(frame.index)
    some = frame[frame["paragraph"] == 1].sample(30, random_state=0)
    for examples in (some, some.reset_index(drop=True), list(some["example"])):
        assert list(planted.activations("embed", examples=examples)[:, 0]) == list(some.index)
    tested = planted.activations(split="test")
    assert tested.shape == (len(planted.frame(split="test")), 5, 8)
    assert list(tested[:, 0, 0]) == list(frame.index[frame["split"] == "test"])
    assert planted.activations(0, examples=frame[:0]).shape == (0, 8)
    stored = load_file(planted.path / "000000.safetensors")
    expected = np.stack([stored["mlp.1"], stored["attn.0"], stored["mlp.0"]], 1)
    np.testing.assert_array_equal(planted.activations([-1, "attn.0", 0])[: len(expected)], expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"sites": 2}, "no layer 2"),
        ({"sites": "mpl.0"}, "mpl.0"),
        ({"examples": ["d0:0", "nobody"]}, "no example 'nobody'"),
        ({"split": "val"}, "validation"),
    ],
)
def test_a_wrong_site_example_or_split_is_named(planted, arguments, message):
    with pytest.raises(PscError, match=message):
        planted.activations(**arguments)


def test_a_store_of_format_1_gives_a_frame():
    store = Store(ROOT / "tests/releases/1/store")
    assert len(store.frame()) == len(store.activations(0)) > 0


def shown(value):
    data, _ = DisplayFormatter().format(value)
    assert "<i>" not in data["text/html"]
    return data["text/html"]


@pytest.mark.figures
def test_objects_show_themselves_and_their_text_stays_text(tmp_path):
    store = labelled_store(tmp_path / "<i>", groups=60)
    assert list(store.frame()["topic"][:1]) == ["a"]
    assert "360: " in shown(store)
    assert "validation_loss" in shown(
        fit_map(
            store, tmp_path / "m.safetensors", autoencoder="hashed", inputs=Inputs(parts="blocks")
        )
    )
    assert "mlp.1" in shown(forecast(store, "hidden", tmp_path / "f", no_context=True))
    decode(store, "previous", tmp_path / "p.parquet", name="<i>")
    results = evaluate(tmp_path / "p.parquet", tmp_path / "r.duckdb", scorers=["bleu"])
    assert "copies the previous paragraph" in shown(results)
    assert "&lt;i&gt;" in shown(results.table())
    assert "image/svg+xml" in shown(results.figure())


def test_looking_at_a_glimpse_does_not_make_the_model_write(llama):
    glimpse = next(peek("<i>", llama, "previous", scorer="length", max_new_tokens=3))
    assert "not written yet" in shown(glimpse)
    assert glimpse.paragraph[:2] in repr(glimpse)
    assert "not written yet" not in shown(glimpse)


@pytest.mark.slow
def test_the_notebook_runs_in_a_jupyter_kernel(tiny_hub, tmp_path):
    prepare_notebook(tmp_path)
    notebook = nbformat.read(ROOT / "examples/transcripts.ipynb", 4)
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    html = "".join(output.get("data", {}).get("text/html", "") for output in outputs)
    assert "tell more than the text" in html
    assert (tmp_path / "runs/notebook/scores.pdf").read_bytes().startswith(b"%PDF")
