"""The findings of a comparison of decoders, in words."""

from psc_eval.findings.decoders import DecoderFindings
from psc_eval.findings.run_results import RunResults
from psc_eval.report.chapters.chapter import WHAT_WAS_TESTED, Answer, answered
from psc_eval.report.names import UNKNOWN_GROUPS, descriptions, metric_meaning
from psc_eval.report.verdicts import BETTER, GAIN, remark_on_size, verdict_in_words
from psc_eval.report.wording import counted, evidence, sentences, tokens_in_words, with_interval
from psc_eval.statistics.estimate import Estimate


def decoder_answers(findings: DecoderFindings) -> list[Answer]:
    results = findings.results
    noun = results.noun
    question = f"Can the next {noun} be read from the model's activations?"
    if not results.scores:
        reason = "It has no statistics yet, or no example that all its decoders were given."
        return answered((question, f"This run cannot say. {reason}"))
    tested = WHAT_WAS_TESTED, _tested(results)
    if not results.measures_closeness:
        reason = f"No score of it measures how near a guess is to the true {noun}. Add -s cosine."
        return answered((question, f"This run cannot say. {reason}"), tested)
    if not findings.candidates:
        return answered(
            (f"Which decoder comes nearest to the next {noun}?", _nearest(findings)),
            tested,
            ("Do the activations add to the visible text?", _adds_to_text(findings)),
        )
    return answered(
        (question, _readable(findings)),
        tested,
        ("Do the activations tell more than the visible text?", _beyond_text(findings)),
        (f"Is it this {noun}, or only the response's topic?", _particular(findings)),
    )


def _tested(results: RunResults) -> str:
    sample, noun = results.largest_sample, results.noun
    parts = []
    if results.model:
        where = " of its reasoning" if results.setting("section") == "reasoning" else ""
        parts.append(
            f"The activations (the residual stream) of {results.model} were stored just before "
            f"each {noun}{where}."
        )
    guessed = (
        f"{counted(len(results.decoders), 'decoder')} guessed the {noun} that followed, at "
        f"{counted(sample.n, 'point')}"
    )
    if results.knows_groups:
        parts.append(f"{guessed} in {counted(sample.documents, 'response')}.")
    else:
        parts.append(f"{guessed}. {UNKNOWN_GROUPS}")
    return sentences([*parts, metric_meaning(results), remark_on_size(sample, noun)])


def _readable(findings: DecoderFindings) -> str:
    results, finding = findings.results, findings.readable()
    best, contrast = finding.method, finding.evidence
    if len(findings.candidates) == 1:
        subject = "The decoder that sees only them"
    else:
        subject = f"Of the {len(findings.candidates)} decoders that see only them, the best"
    if best != findings.candidates[0]:
        subject += " that has a control"
    parts = [
        verdict_in_words(finding, results.noun, has_warnings=bool(results.warnings)),
        f"{subject} is {_introduce(results, best)}.",
        _score(results, best),
    ]
    if contrast is None:
        parts.append("To judge that, add `blank`, or the same decoder with --shuffle across.")
        return sentences(parts)
    if results.decoders[str(contrast.other)].role == "shuffled":
        parts.append(
            f"That is {BETTER[contrast.lead]} than with the activations of another "
            f"prompt's response {evidence(contrast, results.noun)}."
        )
    else:
        parts.append(f"That is {_compare(results, contrast)}.")
    return sentences([*parts, _worth(findings, best)])


def _beyond_text(findings: DecoderFindings) -> str:
    results, finding = findings.results, findings.beyond_text()
    opening = verdict_in_words(finding, results.noun)
    if finding.evidence is None:
        return f"{opening} Add `previous`, and maps with --inputs context and --inputs both."
    parts = [
        opening,
        _adds_to_text(findings),
        f"From the activations alone, `{finding.method}` is {_compare(results, finding.evidence)}.",
    ]
    against_twin = findings.against_twin(finding)
    if against_twin:
        parts.append(f"It is {_compare(results, against_twin)}.")
    return sentences(parts)


def _adds_to_text(findings: DecoderFindings) -> str:
    finding = findings.adds_to_text()
    if finding is None or finding.evidence is None:
        return ""
    return (
        f"Adding the activations to the visible text, `{finding.method}` against "
        f"`{finding.control}`, gave {GAIN[finding.evidence.lead]} "
        f"{evidence(finding.evidence, findings.results.noun)}."
    )


def _particular(findings: DecoderFindings) -> str:
    finding, noun = findings.particular(), findings.results.noun
    if finding is None or finding.evidence is None:
        return ""
    return (
        f"{verdict_in_words(finding, noun)} `{finding.method}` is {BETTER[finding.evidence.lead]} "
        "than with the activations of an earlier point of the same response "
        f"{evidence(finding.evidence, noun)}."
    )


def _nearest(findings: DecoderFindings) -> str:
    """Answer for a run in which no decoder is known to read only the activations."""
    results = findings.results
    best, *others = findings.ranking()
    subject = "The nearest" if others else "The only candidate"
    parts = [f"{subject} is {_introduce(results, best)}.", _score(results, best)]
    rivals = [name for name in others if (best, name) in results.contrasts]
    if rivals:
        parts.append(f"That is {_compare(results, results.contrasts[best, rivals[0]])}.")
    parts.append(_worth(findings, best))
    parts.append(
        f"No decoder with a {results.metric} score has declared that it reads only the activations."
    )
    return sentences(parts)


def _introduce(results: RunResults, decoder: str) -> str:
    return f"`{decoder}`, which {descriptions(results)[decoder]}"


def _compare(results: RunResults, contrast: Estimate) -> str:
    """Return words such as `clearly better than X, which ... (+0.2, ...)`."""
    other = _introduce(results, str(contrast.other))
    return f"{BETTER[contrast.lead]} than {other} {evidence(contrast, results.noun)}"


def _score(results: RunResults, decoder: str) -> str:
    return f"It scores {with_interval(results.scores[decoder])} in {results.metric}."


def _worth(findings: DecoderFindings, decoder: str) -> str:
    if decoder not in findings.worth:
        return ""
    worth, noun = findings.worth[decoder], findings.results.noun
    tokens, interval = tokens_in_words(worth)
    return (
        f"Its guess is worth as much as the {noun}'s first {tokens} true tokens "
        f"({interval}, {counted(worth.tokens.n, noun)} long enough to tell)."
    )
