import math
import random

import pytest
import sacrebleu
import torch
from rouge_score.rouge_scorer import RougeScorer
from sentence_transformers import SentenceTransformer
from transformers import AutoModelForCausalLM, AutoModelForSequenceClassification, AutoTokenizer

from psc_core.registry.recipes import Recipe
from psc_eval import evaluate, query
from support.tables import shared

TEXTS = ["The boats were sailing home at dusk.", "harbour, boat, dusk, sail, tide", ""]
REFERENCE = "At dusk the fishing boats sail back to the harbour."


def values(name, texts, references, **options):
    return [
        score.values
        for score in Recipe.of("scorer", name, options).build().score(texts, references)
    ]


def test_bleu_and_rouge_are_the_libraries_own():
    draw, words = (
        random.Random(0),
        ["the", "boats", "sailing", "sailed", "café", "42", ",", ".", "**", "Harbour's\n"],
    )
    texts, references = (
        [" ".join(draw.choices(words, k=draw.randint(low, 30))) for _ in range(200)]
        for low in (0, 1)
    )
    library = RougeScorer(["rouge1", "rouge2", "rougeL"], use_stemmer=True)
    found = zip(
        texts,
        references,
        values("bleu", texts, references),
        values("rouge", texts, references),
        strict=True,
    )
    for text, reference, bleu, rouge in found:
        expected = library.score(reference, text)
        assert bleu == {"bleu": sacrebleu.sentence_bleu(text, [reference]).score}
        assert rouge.pop("rouge2_precision") == expected["rouge2"].precision
        assert rouge == pytest.approx({name: score.fmeasure for name, score in expected.items()})


@pytest.mark.parametrize(
    "text",
    [
        "\u0e19\u0e49\u0e33\u0e25\u0e07\u0e41\u0e25\u0e49\u0e27",
        "2024\u5e74\u6f6e\u6c34\u9000\u4e86",
        "\u043c\u043e\u0440\u0435 \u0442\u0438\u0445\u043e",
    ],
)
def test_rouge_reads_other_scripts(text):
    same, other = values("rouge", [text, "2024 \u5c71"], [text, text])
    assert set(same.values()) == {1}
    assert other["rouge1"] < 0.3


def test_an_empty_guess_gets_a_low_score_not_a_dropped_row(scored):
    rows = scored([{"text": ""}], "bleu", "rouge", "length", "repetition")("FROM summary")
    assert (len(rows), set(rows["n"]), set(rows["mean"])) == (8, {1}, {0})


def test_repetition_is_the_share_of_repeated_trigrams():
    found = values("repetition", ["a b c d", "a b c a b c", "* * * * * *"], ["r"] * 3)
    assert [one["repetition"] for one in found] == [0, 0.25, 0.75]


def test_cosine_is_sentence_transformers_own():
    model = SentenceTransformer(name := "sentence-transformers/all-MiniLM-L6-v2")
    expected = model.similarity(model.encode(TEXTS), model.encode([REFERENCE]))[:, 0].tolist()
    found = [one["cosine"] for one in values("cosine", TEXTS, [REFERENCE] * 3, model=name)]
    assert found == pytest.approx(expected, abs=1e-5)


def test_bleurt_is_the_classifiers_output_for_reference_then_guess():
    name = "cross-encoder/ms-marco-MiniLM-L6-v2"
    tokenizer, model = (
        AutoTokenizer.from_pretrained(name),
        AutoModelForSequenceClassification.from_pretrained(name),
    )
    texts = [*TEXTS[:2], "tide " * 900]
    inputs = (tokenizer(REFERENCE, text, truncation=True, return_tensors="pt") for text in texts)
    expected = [model(**one).logits.item() for one in inputs]
    found = [one["bleurt"] for one in values("bleurt", texts, [REFERENCE] * 3, model=name)]
    assert found == pytest.approx(expected, abs=1e-3)


def test_perplexity_is_the_models_own_loss_and_exposes_a_word_list():
    name = "distilbert/distilgpt2"
    tokens = torch.tensor([AutoTokenizer.from_pretrained(name).encode("<|endoftext|>" + TEXTS[0])])
    loss = AutoModelForCausalLM.from_pretrained(name)(tokens, labels=tokens).loss.item()
    prose, words, empty = (one["perplexity"] for one in values("fluency", TEXTS, [REFERENCE] * 3))
    assert prose == pytest.approx(math.exp(loss), rel=1e-3)
    assert words > 2 * prose
    assert empty is None


APPENDIX = {  # Pochinkov's post, Appendix 3: BLEU, ROUGE-1, ROUGE-2 precision, ROUGE-L.
    "linear": (2.81, 0.27, 0.07, 0.19),
    "continuation": (4.42, 0.27, 0.06, 0.18),
    "blank": (0.60, 0.10, 0.01, 0.07),
    "cheat-1": (1.41, 0.16, 0.02, 0.12),
    "cheat-5": (7.58, 0.29, 0.14, 0.23),
    "cheat-10": (15.91, 0.38, 0.25, 0.32),
    "auto-decoded": (58.27, 0.81, 0.69, 0.78),
}


@pytest.mark.slow
def test_the_published_outputs_give_the_posts_table(db):
    evaluate(shared("published-outputs.parquet"), db, scorers=["bleu", "rouge"])
    summary = query(db, "FROM shared_summary").set_index(["decoder", "metric"])
    assert set(summary["n"]) == {6982}
    for decoder, (bleu, *rouge) in APPENDIX.items():
        means = summary["mean"][decoder]
        assert means["bleu"] == pytest.approx(bleu, abs=0.05)
        assert list(means[["rouge1", "rouge2_precision", "rougeL"]]) == pytest.approx(
            rouge, abs=0.01
        )


@pytest.mark.parametrize(
    ("text", "reference", "tokenize"),
    [
        ("今天下午我们一起去公园散步。", "今天上午我们一起去公园散步。", "zh"),
        ("วันนี้ฉันไปตลาดกับแม่", "วันนี้ฉันไปโรงเรียนกับแม่", "char"),
        ("आज हम सब साथ में बाज़ार गए।", "आज हम सब साथ में बाज़ार आए।", "intl"),
    ],
)
def test_bleu_cuts_other_scripts_as_sacrebleu_advises(text, reference, tokenize):
    expected = sacrebleu.sentence_bleu(text, [reference], tokenize=tokenize).score
    assert values("bleu", [text], [reference])[0]["bleu"] == pytest.approx(expected)
    assert expected > 50


def test_rouge_tells_accented_words_apart_however_they_are_encoded():
    found = values("rouge", ["m\u00e1 t\u00f4i", "ma\u0300 to\u0302i"], ["m\u00e0 t\u00f4i"] * 2)
    assert [one["rouge1"] for one in found] == [0.5, 1]


def test_thai_prose_is_not_repetitive_and_a_loop_is():
    prose = "การเรียนรู้ภาษาไทยเป็นการเดินทางที่ยาวนาน และการฝึกฝนทุกวันเป็นการเริ่มต้นที่ดี"
    plain, loop = (one["repetition"] for one in values("repetition", [prose, prose * 3], ["r"] * 2))
    assert plain == 0 < 0.5 < loop


def test_a_model_of_english_gives_no_number_for_a_script_that_it_cannot_read():
    texts, references = ["ฉันชอบแมว", "Я люблю кошек"], ["วันนี้ฝนตกหนัก", "Идёт сильный дождь"]
    small = "sentence-transformers/all-MiniLM-L6-v2"
    for score in Recipe.of("scorer", "cosine", {"model": small}).build().score(texts, references):
        assert score.values == {"cosine": None}
        assert "cosine.model=sentence-transformers/paraphrase-multilingual" in score.reason
    assert values("fluency", texts, references) == [{"perplexity": None}] * 2


def test_cosine_and_perplexity_read_a_long_text_to_its_end():
    start, small = "The tide went out at noon. " * 90, "sentence-transformers/all-MiniLM-L6-v2"
    texts = [start, start + "Quarterly tax returns are due in April. " * 60]
    same, other = (one["cosine"] for one in values("cosine", texts, [start] * 2, model=small))
    assert other < 0.9 < 0.999 < same
    first, second = values("fluency", [start, start + "zq xv 7 ! kj " * 3], [start] * 2)
    assert second["perplexity"] > 1.05 * first["perplexity"]
