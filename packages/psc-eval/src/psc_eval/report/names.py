"""The report's explanations of metrics, of decoders and of what they read."""

from psc_core import plugins
from psc_core.internal import MULTILINGUAL_ENCODER
from psc_eval.findings.run_results import RunMethod, RunResults
from psc_eval.report.wording import model_name, sentences

_INPUTS_IN_WORDS = {
    "activations": "the activations",
    "activations+context": "the activations and the visible text",
    "shuffled activations": "the wrong activations",
    "context": "the visible text",
    "reference": "the true text itself",
    "rollout": "all that the model reads (the ceiling)",
    "": "what it has not declared",
}
_METRIC_EXPLANATIONS = {
    "cosine": "Cosine is how alike a guess and the true text are in meaning: 1 if they are the "
    "same, and about 0 if they are unrelated.",
    "bleu": "BLEU is how many runs of words a guess shares with the true text, from 0 to 100.",
    "bleurt": "BLEURT is a trained model's rating of how well a guess matches the true text.",
    "rouge1": "ROUGE-1 is the overlap of words with the true text, from 0 to 1.",
    "rouge2": "ROUGE-2 is the overlap of word pairs with the true text, from 0 to 1.",
    "rouge2_precision": "ROUGE-2 precision is the share of a guess's word pairs that are true.",
    "rougeL": "ROUGE-L is the longest sequence of words shared with the true text, from 0 to 1.",
    "length": "Length is the number of characters in a guess.",
    "length_ratio": "The length ratio is a guess's length over that of the true text.",
    "perplexity": "Perplexity is how odd a guess reads to a small language model.",
    "repetition": "Repetition is the share of a guess's word triples that it has used before.",
}
CHEAT_TOKENS = (
    "Cheat tokens are how many of the true first tokens the model must be given to score as well."
)
INTERVALS = "Brackets hold 95% intervals."
NO_VERDICT = "These are plain comparisons, and none of them is a verdict."
UNKNOWN_GROUPS = (
    "The tables do not say which examples are of one response, so the intervals take each as "
    "independent, and may be too narrow."
)


def inputs_in_words(decoder: RunMethod) -> str:
    return _INPUTS_IN_WORDS.get(decoder.inputs, decoder.inputs)


def inputs_heading(decoder: RunMethod) -> str:
    return f"reads {inputs_in_words(decoder)}"


def descriptions(results: RunResults) -> dict[str, str]:
    """Return what each decoder does, in words that can follow its name."""
    return {
        name: decoder.description.replace("{noun}", results.noun)
        for name, decoder in results.decoders.items()
    }


def reader_description(reader: RunMethod, noun: str) -> str:
    """Return what a reader does, in words that can follow its name. A peer is named."""
    description = reader.description.replace("{noun}", noun)
    if reader.role == "peer" and reader.model:
        return description.replace("another model", model_name(reader.model, brief=True))
    return description


def x_label(results: RunResults) -> str:
    """Return what the `x` of a probe's curves stands for."""
    return results.probe.get("x", "x")


def metric_title(results: RunResults, metric: str = "") -> str:
    """Return a metric's name for an axis or a column. By default it is the run's metric."""
    metric = metric or results.metric
    return f"{metric} (lower is better)" if results.better(metric) == "lower" else metric


def metric_meaning(results: RunResults, metric: str = "") -> str:
    """Explain a metric as a run has used it. By default it is the run's metric."""
    metric = metric or results.metric
    if not metric:
        return ""
    parts = [explain_metric(metric, results.scorer_of(metric))]
    if results.has_ceiling:
        parts.append(
            "Here each rollout in turn stands for the true text, and the scores are averaged."
        )
    if results.better(metric) == "lower":
        parts.append("Lower is better.")
    return sentences([*parts, encoder_remark(results, metric)])


def encoder_remark(results: RunResults, metric: str) -> str:
    """Name the encoder behind a metric, if it is the one for other languages than English."""
    for settings in results.scorer_settings(metric):
        if settings.get("model") == MULTILINGUAL_ENCODER:
            scorer = results.scorer_of(metric)
            return f"The encoder of {scorer} is the multilingual {MULTILINGUAL_ENCODER}."
    return ""


def explain_metric(metric: str, scorer: str = "") -> str:
    """Say what a metric measures. For a plugin's metric, that is its scorer's help."""
    if metric in _METRIC_EXPLANATIONS:
        return _METRIC_EXPLANATIONS[metric]
    if metric.startswith("rubric_"):
        axis = metric.removeprefix("rubric_")
        return f"{metric} is a language model's grade for the {axis} of a guess."
    helps = [entry.help for entry in plugins().of_kind("scorer") if entry.name == scorer]
    return sentences([f"{metric} comes from the scorer {scorer}.", *helps[:1]])
