"""Text in another language than English gets models that can read it, or no number."""

from pathlib import Path

import pytest
from sentence_transformers import SentenceTransformer

from psc_core import PscError, internal
from psc_core.store.reader import Store
from psc_eval import Results, evaluate
from psc_eval.settings import Evaluate
from psc_eval.stages import EvaluatePlan
from psc_maps import fit_map
from psc_maps.autoencoders.loading import autoencoder_recipe
from psc_maps.autoencoders.sentence_encoder import DEFAULT_ENCODER
from support.tables import write_jsonl

MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
FRENCH = [
    "La marée descend à midi et les bateaux rentrent au port.",
    "Il pleut beaucoup ce matin, alors nous restons à la maison avec les enfants.",
]
ENGLISH = [
    "The tide goes out at noon, and the boats come back to the harbour in the evening.",
    "It is raining hard this morning, so we are staying at home with the children.",
    "Nobody in the village could remember a winter that had been as cold as this one.",
]
GUESS = "Les pêcheurs reviennent quand la mer se retire."


@pytest.mark.parametrize(
    ("language", "texts"),
    [
        ("fr", FRENCH),
        ("fr", [*FRENCH, ENGLISH[0]]),
        ("fr", [f"Donc $x = {n}$ et on obtient le résultat." for n in range(9)] + ["$$x^2$$"]),
        ("de", ["Die Katze schläft auf dem Sofa."]),
        ("es", ["El gato duerme en el sofá de la casa.", "Hoy llueve mucho en la ciudad."]),
        ("zh", ["今天下午我们一起去公园散步。"]),
        ("ru", ["Идёт сильный дождь"]),
        ("en", [*ENGLISH, *FRENCH]),
        ("en", []),
        ("en", [rf"\frac{{{n}}}{{x}} + \sin x \cdot \log y = {n} cos x dx" for n in range(50)]),
        ("en", [f"β + θ = {n}, θ = πr, sin θ cos φ dx dy" for n in range(50)]),
        ("en", [f"assert dup_div(f, g[{n}], ZZ) == (q, r)" for n in range(50)]),
        ("en", [f"```c\nint de = la({n}); // le tableau des valeurs\n```" for n in range(50)]),
        ("en", [f"{word} {n}:" for word in ("Question", "Total", "Solution") for n in range(50)]),
        ("en", ["Yes.", "No.", "OK", "B", "42", "Paris", "Conclusion"]),
    ],
)
def test_the_language_is_english_unless_most_of_the_prose_is_in_another(language, texts):
    assert internal.language_of(texts) == language


def french_rows():
    return [{"text": GUESS, "reference": reference} for reference in FRENCH]


def cosines(name):
    model = SentenceTransformer(name)
    return model.similarity(model.encode([GUESS]), model.encode(FRENCH))[0].tolist()


def test_french_is_scored_by_a_multilingual_encoder_unless_another_is_named(scored, db):
    sql = "FROM scores ORDER BY example"
    named = scored(french_rows(), "cosine", options={"model": DEFAULT_ENCODER})
    assert list(named(sql)["value"]) == pytest.approx(cosines(DEFAULT_ENCODER), abs=1e-5)
    default = scored(french_rows(), "cosine")
    assert list(default(sql)["value"]) == pytest.approx(cosines(MULTILINGUAL), abs=1e-5)
    assert MULTILINGUAL in default("FROM settings WHERE name = 'cosine'")["settings"][0]
    assert MULTILINGUAL in Results(db).table().markdown()


@pytest.mark.parametrize(("scorer", "metric"), [("fluency", "perplexity"), ("bleurt", "bleurt")])
def test_a_scorer_without_a_multilingual_model_gives_null_and_says_why(scored, db, scorer, metric):
    ask = scored(french_rows(), scorer, "length")
    scores = ask(f"FROM scores WHERE metric = '{metric}'")
    assert scores["value"].isna().tolist() == [True, True]
    assert f"-O {scorer}.model=NAME" in scores["error"][0]
    assert "not English (fr)" in ask("FROM warnings")["warning"][0]
    files = [db.with_name("predictions.jsonl")]
    assert EvaluatePlan(Evaluate(files, db, scorers=[scorer, "length"])).status() == ""


@pytest.mark.parametrize(("count", "guesses"), [(1, "1 guess."), (2, "2 guesses.")])
def test_the_warning_counts_the_guesses_that_are_null(scored, count, guesses):
    ask = scored(french_rows()[:count], "fluency")
    assert ask("FROM warnings")["warning"][0].startswith(f"fluency is NULL for {guesses}")


def test_the_language_is_that_of_the_whole_run(scored, db, tmp_path):
    ask = scored(french_rows(), "fluency")
    row = {"example": "9", "decoder": "late", "text": "a", "reference": ENGLISH[0]}
    evaluate(write_jsonl(tmp_path / "late.jsonl", [row]), db, scorers=["fluency"])
    assert ask("FROM scores")["value"].isna().tolist() == [True] * 3


def test_a_map_of_french_text_predicts_a_multilingual_encoders_vectors(psc, llama, monkeypatch):
    monkeypatch.setattr(
        "psc_maps.autoencoders.loading.default_autoencoder", lambda: "keyword-writer"
    )
    rows = [{"prompt": f"Sujet {n}", "completion": f"{FRENCH[n % 2]} {n}"} for n in range(20)]
    corpus = write_jsonl(Path("c.jsonl"), rows)
    psc("capture", corpus, "-m", llama, "-o", "s", "--held-out", 0.25)
    header = fit_map(Store("s"), "m.safetensors").header
    assert (header.autoencoder, header.encoder) == ("nearest-paragraph", MULTILINGUAL)
    named = {"autoencoder": "nearest-paragraph", "options": {"encoder": DEFAULT_ENCODER}}
    with pytest.raises(PscError, match="encoder was sentence-transformers/paraphrase"):
        fit_map(Store("s"), "m.safetensors", **named)


def test_sonar_is_told_the_language_or_asks_for_it():
    assert autoencoder_recipe("sonar", {}, "de").options["language"] == "deu_Latn"
    assert autoencoder_recipe("sonar", {}, "en").options["language"] == "eng_Latn"
    with pytest.raises(PscError, match="-O language=NAME"):
        autoencoder_recipe("sonar", {}, "cy")


def test_a_forecast_and_the_oracle_read_french_with_the_multilingual_encoder(psc, llama):
    rows = [{"prompt": f"Sujet {n}", "completion": FRENCH[n % 2], "rain": n % 2} for n in range(80)]
    psc("capture", write_jsonl(Path("c.jsonl"), rows), "-m", llama, "-o", "s", "--held-out", 0.25)
    forecast = "forecast", "s", "--target", "rain", "-o", "f"
    oracle = "fit", "s", "-d", "oracle", "-O", "rank=0", "-O", "tokens=2", "-o", "o.safetensors"
    assert MULTILINGUAL in psc(*forecast).out
    psc(*oracle)
    for command, option in ((forecast, "context.encoder"), (oracle, "encoder")):
        refusal = psc(*command, "-O", f"{option}={DEFAULT_ENCODER}", fails=True).err
        assert f"encoder was {MULTILINGUAL}" in refusal
    for command, file in ((forecast, "f/forecast.safetensors"), (oracle, "o.safetensors")):
        Path(file).write_bytes(bytes(100))
        assert "Making it again" in psc(*command).err
