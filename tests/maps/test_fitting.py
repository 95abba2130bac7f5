import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from safetensors.numpy import load_file, save_file
from sklearn.linear_model import Ridge
from sklearn.preprocessing import StandardScaler

from psc_core import Context, PscError, Store, decode
from psc_core.kit import digest
from psc_maps import Inputs, Training, fit_map, load_map
from psc_maps.features.normalizer import ColumnMoments
from psc_maps.fit import adam, streamed_ridge
from support.synthetic import WIDTH, Hashed, planted_store, vector_of
from support.tables import rows_of

QUICK = Training(kind="linear", learning_rate=0.02, batch_size=32, epochs=6, hidden=32)
ALL = Inputs(layers="0-1")


@pytest.fixture
def fit(planted, tmp_path):
    """Fits a map on the store's single split."""

    def run(name="map", store=planted, **settings):
        output = tmp_path / f"{name}.safetensors"
        return fit_map(store, output, autoencoder="hashed", folds=1, **settings)

    return run


def arrays(store, split):
    rows = store.rows(split=split)
    streams = store.read(rows["shard"], rows["row"])
    return streams, np.stack([vector_of(text) for text in rows["reference"].to_pylist()])


@pytest.mark.parametrize("d_model", [8, 100], ids=["primal", "dual"])
def test_ridge_agrees_with_scikit_learn_at_every_penalty(fit, tmp_path, d_model):
    store = planted_store(tmp_path / "wide", d_model=d_model, noise=3)
    fitted = fit(store=store, inputs=ALL)
    (train, y), (validation, true) = arrays(store, "train"), arrays(store, "validation")
    x, held_out = (
        np.diff(one, axis=1).reshape(len(one), -1).astype(float) for one in (train, validation)
    )
    inputs, targets = StandardScaler().fit(x), StandardScaler().fit(y)
    losses = {}
    for tried in fitted.header.history:
        ridge = Ridge(alpha=tried["penalty"]).fit(inputs.transform(x), targets.transform(y))
        predicted = ridge.predict(inputs.transform(held_out))
        loss = np.mean((predicted - targets.transform(true)) ** 2)
        assert tried["validation_loss"] == pytest.approx(loss, rel=1e-3)
        losses[loss] = targets.inverse_transform(predicted)
    assert len(losses) > 3
    assert fitted.header.validation_loss == pytest.approx(min(losses), rel=1e-3)
    loaded = load_map(tmp_path / "map.safetensors")
    np.testing.assert_allclose(loaded.predict(validation), losses[min(losses)], atol=1e-3)


def test_by_default_a_map_reads_both_parts_of_the_last_three_sevenths_of_the_layers():
    blocks = Inputs().blocks(28)
    assert (len(blocks) * 3072, blocks[0], blocks[-1]) == (
        73_728,
        ("attn.16", "mlp.15"),
        ("mlp.27", "attn.27"),
    )
    assert Inputs(form="stream", parts="mlp", layers="1,3").blocks(28) == [
        ("mlp.1", None),
        ("mlp.3", None),
    ]


def test_normalisers_are_exact_around_a_huge_mean_and_safe_on_a_constant():
    rows = np.random.default_rng(0).standard_normal((1000, 3)) * [1, 0.1, 0] + [0, 70_000, 3.3]
    rows = rows.astype(np.float32)
    moments = ColumnMoments(3)
    for batch in torch.tensor(rows).split(77):
        moments.consume(batch)
    normalizer = moments.normalizer()
    np.testing.assert_allclose(normalizer.mean, rows.mean(0, dtype=float), rtol=1e-5)
    np.testing.assert_allclose(normalizer.scale, [*rows.std(0, dtype=float)[:2], 1], rtol=1e-4)


@pytest.mark.parametrize(
    ("kind", "loss"),
    [("linear", "mse"), ("mlp", "mse"), ("linear", "cosine"), ("linear", "contrastive")],
)
def test_adam_recovers_a_planted_map_with_each_network_and_loss(fit, kind, loss):
    header = fit(inputs=ALL, training=replace(QUICK, kind=kind, loss=loss)).header
    assert header.validation_loss < 0.2
    assert header.validation_retrieval > 0.8


def test_the_best_validation_epoch_is_kept(fit, tmp_path):
    noisy = planted_store(tmp_path / "noisy", d_model=100, noise=30)
    header = fit(
        store=noisy, inputs=ALL, training=replace(QUICK, learning_rate=0.003, decay=1)
    ).header
    losses = [epoch["validation_loss"] for epoch in header.history]
    assert header.validation_loss == pytest.approx(min(losses), rel=1e-4)
    assert min(losses) < losses[-1]


def test_an_interrupted_fit_resumes_at_its_epoch_and_ends_the_same(fit, monkeypatch):
    settings = {"training": replace(QUICK, kind="mlp")}
    expected, real, epochs = fit("clean", **settings), adam._train_epoch, []

    def interrupted(*arguments):
        epochs.append(arguments[-1])
        if len(epochs) == 3:
            raise KeyboardInterrupt
        return real(*arguments)

    monkeypatch.setattr(adam, "_train_epoch", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fit(**settings)
    torch.testing.assert_close(fit(**settings).network.state_dict(), expected.network.state_dict())
    assert epochs == [0, 1, 2, 2, 3, 4, 5]


@pytest.mark.parametrize("d_model", [8, 100], ids=["tall", "wide"])
def test_without_memory_for_a_gram_matrix_ridge_streams_to_the_same_map(
    fit, tmp_path, monkeypatch, capsys, d_model
):
    monkeypatch.setattr("psc_maps.fit.streamed_ridge._PRECONDITIONER_RANK", 4)
    store = planted_store(tmp_path / "wide", d_model=d_model, noise=3)
    exact, streamed = fit("exact", store), fit("streamed", store, memory=1e-6)
    assert "in passes over the store" in capsys.readouterr().err
    expected = {row["penalty"]: row["validation_loss"] for row in exact.header.history}
    for row in streamed.header.history[: len(expected)]:
        assert row["validation_loss"] == pytest.approx(expected[row["penalty"]], abs=0.002)
    assert streamed.header.training == exact.header.training
    assert streamed.header.validation_loss == pytest.approx(exact.header.validation_loss, abs=0.002)


def test_a_streamed_ridge_resumes_after_its_last_penalty(fit, monkeypatch, capsys):
    whole, solve, solved = fit("whole", memory=1e-6), streamed_ridge._StreamedEquations.solve, []

    def interrupted(*given):
        solved.append(given[1])
        if len(solved) == 4:
            raise KeyboardInterrupt
        return solve(*given)

    monkeypatch.setattr(streamed_ridge._StreamedEquations, "solve", interrupted)
    with pytest.raises(KeyboardInterrupt):
        fit(memory=1e-6)
    assert fit().header.validation_loss == pytest.approx(whole.header.validation_loss, abs=1e-4)
    assert "Resuming after 3 penalties" in capsys.readouterr().err
    assert solved[4] == solved[3]


def test_the_context_control_sees_no_activations(fit, planted, tmp_path):
    losses = {}
    for reads, declared in (("context", "context"), ("both", "activations+context")):
        losses[reads] = fit(reads, inputs=replace(ALL, reads=reads)).header.validation_loss
        decode(
            planted,
            "map",
            tmp_path / f"{reads}.jsonl",
            options={"checkpoint": tmp_path / f"{reads}.safetensors"},
        )
        assert rows_of(tmp_path / f"{reads}.jsonl")[0]["reads"] == declared
    assert losses["both"] < 0.1 < 0.8 < losses["context"]


def test_a_map_refuses_a_context_with_fewer_vectors_than_it_was_fitted_on(fit):
    fitted = fit(inputs=Inputs(reads="context"))
    context = fitted.encode_context([Context([], "A prompt.", "A unit.", "A prompt. A unit.")])
    assert fitted.predict(None, context).shape == (1, WIDTH)
    for unusable in (context[:, :2], None):
        with pytest.raises(PscError, match=rf"\[examples, 4, {WIDTH}\].*encode_context"):
            fitted.predict(None, unusable)


def test_each_text_is_embedded_once(fit):
    before = Hashed.encoded
    fit("one")
    fit("other", inputs=Inputs(reads="both"))
    assert Hashed.encoded - before == 360 + 120  # The references, and the prompts.


def test_changing_the_test_split_does_not_change_the_map(fit, planted):
    expected = fit("before").network.state_dict()
    rewrite(planted, planted.rows(split="test"), 99.0)
    torch.testing.assert_close(fit("after").network.state_dict(), expected)


def rewrite(store, rows, value):
    for row in rows.to_pylist():
        file = store.path / f"{row['shard']:06}.safetensors"
        tensors = {site: array.copy() for site, array in load_file(file).items()}
        tensors["mlp.1"][row["row"]] = value
        save_file(tensors, file)


@pytest.mark.parametrize("split", ["train", "validation"])
def test_an_example_that_holds_nan_is_refused_by_its_id(fit, planted, split):
    rows = planted.rows(split=split).slice(4, 1)
    rewrite(planted, rows, np.nan)
    with pytest.raises(PscError, match=f"example {rows['example'][0]} .* holds NaN"):
        fit(store=Store(planted.path))


def test_a_store_too_small_to_split_is_explained(fit, tmp_path):
    with pytest.raises(PscError, match="too small to fit a map"):
        fit(store=planted_store(tmp_path / "small", documents=1))


def test_another_models_store_is_refused(fit, tmp_path):
    fit()
    other = planted_store(tmp_path / "other", revision="r2")
    with pytest.raises(PscError, match=r"model planted \(r1\), but the store is of planted \(r2\)"):
        decode(
            other,
            "map",
            tmp_path / "out.jsonl",
            options={"checkpoint": tmp_path / "map.safetensors"},
        )


def test_a_truncated_or_foreign_checkpoint_is_explained(fit, planted, tmp_path):
    fit()
    (tmp_path / "cut").write_bytes((tmp_path / "map.safetensors").read_bytes()[:-10])
    with pytest.raises(PscError, match="cut short"):
        load_map(tmp_path / "cut")
    with pytest.raises(PscError, match="not a map"):
        load_map(planted.path / "000000.safetensors")


def test_a_map_loads_from_the_hub(fit, tmp_path, monkeypatch):
    header, asked = fit().header, []

    def download(repository, file, revision):
        asked.append((repository, file, revision))
        return tmp_path / "map.safetensors"

    monkeypatch.setattr("huggingface_hub.hf_hub_download", download)
    assert load_map("hf://owner/maps@v1/small/map.safetensors").header == header
    assert asked == [("owner/maps", "small/map.safetensors", "v1")]


@pytest.mark.figures
def test_map_info_prints_the_losses_and_the_weight_norm_of_each_site(psc, fit, tmp_path):
    fitted = fit(inputs=ALL)
    shown = json.loads(
        psc("map", "info", "map.safetensors", "--format", "json", "--figure", "norms.svg").out
    )
    weights = load_file(tmp_path / "map.safetensors")["network.0.weight"]
    assert shown["validation_loss"] == fitted.header.validation_loss
    assert shown["weight_norms"]["1"]["attention"] == pytest.approx(
        np.linalg.norm(weights[:, 16:24])
    )
    assert "Frobenius" in (tmp_path / "norms.svg").read_text()
    assert "Frobenius" in psc("map", "info", "map.safetensors").out


def test_a_sweep_adds_each_maps_losses_to_the_database(psc, planted):
    grid = "--parts", "attention", "--parts", "mlp", "--loss", "mse", "--loss", "cosine"
    psc(
        "map",
        "sweep",
        planted.path,
        "-o",
        "maps",
        "--autoencoder",
        "hashed",
        *grid,
        "--db",
        "r.duckdb",
    )
    rows = json.loads(
        psc(
            "sql", "--db", "r.duckdb", "--format", "json", "FROM maps WHERE split = 'validation'"
        ).out
    )
    assert len({(row["parts"], row["objective"]) for row in rows}) == 4
    for row in rows:
        header = load_map(f"maps/{row['map']}.safetensors").header
        assert (row["loss"], row["retrieval"]) == pytest.approx(
            (header.validation_loss, header.validation_retrieval)
        )


def test_a_limit_fits_the_map_on_exactly_that_many_training_examples(fit, planted):
    fitted = fit(inputs=ALL, training=Training(limit=40, penalty=5))
    assert fitted.header.data["train"] == 40
    ids = planted.frame(split="train")["example"]
    kept = ids.isin(sorted(ids, key=digest)[:40]).to_numpy()
    np.testing.assert_allclose(fitted.targets.mean, arrays(planted, "train")[1][kept].mean(0), 1e-4)
    with pytest.raises(PscError, match=f"the {len(ids)} training examples"):
        fit("more", training=Training(limit=len(ids) + 1))
