"""The findings of a comparison of decoders, in words."""

from psc_eval.findings.decoders import DecoderFindings
from psc_eval.findings.finding import Finding, Question, Verdict
from psc_eval.findings.run_results import RunResults
from psc_eval.report.chapters.chapter import WHAT_WAS_TESTED, Answer, answered
from psc_eval.report.chapters.contest import contest_evidence, what_the_contest_tested
from psc_eval.report.chapters.decoder_yardsticks import against_the_copy, more_training
from psc_eval.report.names import UNKNOWN_GROUPS, descriptions, metric_meaning
from psc_eval.report.verdicts import (
    BETTER,
    HEADLINE,
    QUESTIONS,
    could_have_shown,
    headline,
    opponent_in_words,
    remark_on_size,
    verdict_in_words,
)
from psc_eval.report.wording import (
    counted,
    evidence,
    listed,
    sentences,
    tokens_in_words,
    with_interval,
)
from psc_eval.statistics.estimate import Estimate


def decoder_answers(findings: DecoderFindings) -> list[Answer]:
    results, contest = findings.results, findings.contest
    noun = results.noun
    published = findings.published()
    readable, beyond_text, beyond_peer = published
    opening = _opening(findings, published)
    is_compared = bool(results.scores) and results.measures_closeness
    nearest = _nearest(findings) if is_compared and not findings.candidates else ""

    def verdict(finding: Finding) -> str:
        if finding.reason and finding.reason in opening:
            return "Withheld, for the same reason as the headline."
        return verdict_in_words(finding)

    def from_contest(finding: Finding) -> str:
        return sentences([verdict(finding), contest_evidence(contest, finding)])

    if readable.evidence and readable.evidence.kind == "contest":
        can_be_read = sentences([from_contest(readable), _best_candidate(findings)])
    else:
        can_be_read = sentences([verdict(readable), _readable(findings, readable)])
    if findings.peer_fits:
        against_peer = sentences([verdict(beyond_peer), _against_peer_fit(findings, beyond_peer)])
    else:
        against_peer = from_contest(beyond_peer)
    yardsticks = findings.yardsticks
    answers = [
        (HEADLINE, sentences([opening, _lead_of_the_copy(findings)])),
        ("How near do the guesses come to what could have followed?", _against_rollouts(findings)),
        (f"1. Can the next {noun} be read from the activations?", can_be_read),
        (QUESTIONS[Question.BEYOND_TEXT], from_contest(beyond_text)),
        (QUESTIONS[Question.BEYOND_PEER], against_peer),
        (f"Is it this {noun}, and not only the response's topic?", _particular(findings)),
        (
            f"Is the best guess better than a copy of the previous {noun}?",
            against_the_copy(yardsticks),
        ),
        ("What would more training buy?", more_training(yardsticks)),
        ("How do decoders of the text score?", _against_text(findings) if is_compared else ""),
        (WHAT_WAS_TESTED, _tested(findings)),
    ]
    # Tables from elsewhere, without a contest, are mostly brought for a ranking.
    place = len(answers) - 1 if contest.means else 0
    answers.insert(place, (f"Which decoder comes nearest to the next {noun}?", nearest))
    return answered(*answers)


def _opening(findings: DecoderFindings, published: list[Finding]) -> str:
    """Return the headline's verdict, with the comparison that it rests on."""
    contest = findings.contest
    hide = contest.settings.get("hide")
    readable, beyond_text, beyond_peer = published
    if beyond_peer.verdict == Verdict.YES:
        # A yes is about what they add to the text. A decoder's lead over its fit on a peer is no
        # measure of that, since neither sees the text.
        by_contest = [readable, beyond_text, contest.beyond_peer()]
        return headline(by_contest, contest.readers.values(), hide, "cosine")
    # Of two methods in one role, the headline names the later.
    opponents = [*contest.readers.values(), *findings.peer_fits]
    by_decoders = findings.peer_fits and beyond_text.verdict == Verdict.YES
    metric = findings.results.metric if by_decoders else "cosine"
    return headline(published, opponents, hide, metric)


def _lead_of_the_copy(findings: DecoderFindings) -> str:
    """Say so if copying the previous unit beats the contest's readers, or the decoders."""
    noun = findings.results.noun
    leads = {
        "reader of the contest": findings.contest.lead_of_the_copy(),
        "decoder of the activations": findings.lead_of_the_copy(),
    }
    beaten = [
        f"every {rival}, the best of which is `{lead.other}` {evidence(lead, noun)}"
        for rival, lead in leads.items()
        if lead
    ]
    if not beaten:
        return ""
    return f"A plain copy of the previous {noun} does better than {', and than '.join(beaten)}."


def _against_rollouts(findings: DecoderFindings) -> str:
    """Say that the scores are against rollouts, and set the best beside the ceiling."""
    results, ceiling = findings.results, findings.ceiling
    if ceiling is None:
        return ""
    noun = results.noun
    parts = [
        f"Each guess is scored against the {noun}s that the model wrote from the same point in "
        f"other rollouts ({ceiling.rollouts:.0f} on average), and not against the true {noun}."
    ]
    if ceiling.max_rollouts and ceiling.max_rollouts < ceiling.rollouts:
        parts.append(f"For {results.metric}, it is the first {ceiling.max_rollouts} of them.")
    if ceiling.decoder in results.scores and results.measures_closeness:
        parts.append(
            f"The ceiling, `{ceiling.decoder}`, is one rollout against the others: "
            f"{with_interval(results.scores[ceiling.decoder])} in {results.metric}."
        )
        best = (findings.candidates or findings.ranking())[0]
        for contrast in findings.fair_contrasts(best, [ceiling.decoder]):
            parts.append(
                f"`{best}` is {BETTER[contrast.lead]} than that {evidence(contrast, noun)}."
            )
            if contrast.lead > 0:
                parts.append(f"A guess of the likeliest {noun} can beat a sampled one.")
    if findings.contest.means:
        parts.append(f"The contest still goes by the true {noun}.")
    return sentences(parts)


def _tested(findings: DecoderFindings) -> str:
    results = findings.results
    noun = results.noun
    parts = []
    if results.model:
        where = " of its reasoning" if results.setting("section") == "reasoning" else ""
        parts.append(
            f"The activations (the residual stream) of {results.model} were stored just before "
            f"each {noun}{where}."
        )
    if results.scores:
        sample = results.largest_sample
        guessed = (
            f"{counted(len(results.decoders), 'decoder')} guessed the {noun} that followed, at "
            f"{counted(sample.n, 'point')}"
        )
        if results.knows_groups:
            parts.append(f"{guessed} in {counted(sample.documents, 'response')}.")
        else:
            parts.append(f"{guessed}. {UNKNOWN_GROUPS}")
        parts += [metric_meaning(results), remark_on_size(sample, noun)]
    return sentences([*parts, what_the_contest_tested(findings.contest)])


def _readable(findings: DecoderFindings, finding: Finding) -> str:
    results = findings.results
    if finding.evidence is None or finding.verdict == Verdict.WITHHELD:
        return _best_candidate(findings)
    best = finding.evidence.method
    candidates = len(findings.shuffles_of_candidates("across"))
    comparison = (
        f"{BETTER[finding.evidence.lead]} than with the activations of another prompt's response "
        f"{evidence(finding.evidence, results.noun)}"
    )
    if candidates == 1:
        subject = "The decoder that sees only them"
        if len(findings.candidates) > 1:
            subject += " and has a control"
        outcome = f"That is {comparison}."
    else:
        subject = f"Of {candidates} decoders that see only them, the one that gains most by them"
        outcome = f"On prompts that had no part in the choice, the chosen decoder is {comparison}."
    parts = [f"{subject} is {_introduce(results, best)}.", _score(results, best), outcome]
    return sentences([*parts, could_have_shown(finding, results.metric), _worth(findings, best)])


def _against_peer_fit(findings: DecoderFindings, finding: Finding) -> str:
    """Give a trained decoder's contrast with its fit on a peer, and the contest's beside it."""
    results, contrast = findings.results, finding.evidence
    if contrast is None or results.flaws_of("decoder", contrast.method, str(contrast.other)):
        return ""
    peer = opponent_in_words(results.decoders[str(contrast.other)])
    parts = [
        f"`{contrast.method}` is {BETTER[contrast.lead]} than `{contrast.other}`, the same decoder "
        f"trained on the activations of {peer}: {with_interval(contrast)} in {results.metric}.",
        could_have_shown(finding, results.metric),
    ]
    if contrast.lead > 0:
        parts.append("Some of that may be what the peer's activations lose in translation.")
    of_contest = findings.contest.beyond_peer()
    return sentences([*parts, contest_evidence(findings.contest, of_contest, with_power=False)])


def _best_candidate(findings: DecoderFindings) -> str:
    """Describe the best decoder of the activations where no verdict rests on it."""
    results = findings.results
    if not findings.candidates or not results.measures_closeness:
        return ""
    best = findings.candidates[0]
    if results.flaws_of("decoder", best):
        return ""
    subject = "The best decoder" if len(findings.candidates) > 1 else "The decoder"
    introduction = f"{subject} that sees only them is {_introduce(results, best)}."
    return sentences([introduction, _score(results, best), _worth(findings, best)])


def _against_text(findings: DecoderFindings) -> str:
    """Give the differences as numbers. Only the contest says what the activations add."""
    results = findings.results
    parts = [
        f"`{contrast.method}` minus {_introduce(results, str(contrast.other))}, is "
        f"{with_interval(contrast)}."
        for contrast in findings.against_text()
        if contrast.other != findings.yardsticks.copy  # That has an answer of its own.
    ]
    if not parts:
        return ""
    caution = "Such decoders may miss much that is in the text, so this decides no question above."
    return sentences([*parts, caution])


def _particular(findings: DecoderFindings) -> str:
    finding, results = findings.particular(), findings.results
    if finding is None:
        return ""
    if finding.evidence is None or finding.verdict == Verdict.WITHHELD:
        return verdict_in_words(finding)
    subject = f"`{finding.method}`"
    if len(findings.shuffles_of_candidates("within")) > 1:
        subject = f"The decoder chosen in the same way (overall {subject})"
    return sentences(
        [
            verdict_in_words(finding),
            f"{subject} is {BETTER[finding.evidence.lead]} than with the activations of an earlier "
            f"point of the same response {evidence(finding.evidence, results.noun)}.",
            could_have_shown(finding, results.metric),
        ]
    )


def _nearest(findings: DecoderFindings) -> str:
    """Answer for a run in which no decoder is known to read only the activations."""
    results = findings.results
    best, *others = findings.ranking()
    subject = "The nearest" if others else "The only candidate"
    parts = [f"{subject} is {_introduce(results, best)}.", _score(results, best)]
    contrasts = findings.fair_contrasts(best, others)
    if contrasts:
        parts.append(f"That is {_compare(results, contrasts[0])}.")
    return sentences([*parts, _worth(findings, best)])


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
    aside = f"({interval}, {counted(worth.tokens.n, noun)} long enough to tell)"
    if not worth.cheats_to_add:
        return f"Its guess is worth as much as the {noun}'s first {tokens} true tokens {aside}."
    cheats = listed([f"`cheat-{k}`" for k in worth.cheats_to_add])
    return (
        f"The cheats lie too far apart to say just how many of the {noun}'s first true tokens its "
        f"guess is worth {aside}. Add {cheats} to place it."
    )
