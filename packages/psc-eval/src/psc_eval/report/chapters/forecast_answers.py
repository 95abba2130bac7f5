"""A forecast's findings in words."""

from psc_eval.findings.finding import Finding, Question, Verdict
from psc_eval.findings.forecasts import Confound, ForecastFindings
from psc_eval.findings.steering import SteeringEffect
from psc_eval.report.excerpts import code
from psc_eval.report.forecast_names import level_of, metric_name, tokens_of
from psc_eval.report.target_names import class_name
from psc_eval.report.verdicts import (
    BETTER,
    could_have_shown,
    headline_says_out_of_reach,
    opponent_in_words,
    small_sample,
    verdict_in_words,
)
from psc_eval.report.wording import counted, listed, sentences, with_interval
from psc_eval.statistics.estimate import Estimate
from psc_eval.statistics.forecasts import PROMPT, Part
from psc_eval.statistics.readers import CONSTANT, JOINT_READER, MAIN_READER, TEXT_READER

_EARLY_CLAIMS = {
    Question.READABLE: "are above chance",
    Question.BEYOND_TEXT: "add to the text",
    Question.BEYOND_PEER: "add more than the other model's",
}
_MOST_RUNS = 4


def readable(findings: ForecastFindings) -> str:
    finding = findings.by_question[Question.READABLE]
    value = findings.value(MAIN_READER)
    parts = [verdict_in_words(finding)]
    if value.value is not None:
        parts.append(
            f"{_opening_with_place(findings)} "
            f"{metric_name(value.metric)} of the activations is {with_interval(value)}, "
            f"where chance is {value.chance:z.2f}."
        )
    plain = findings.values[MAIN_READER, findings.plain_metric]
    if findings.within and plain.value is not None:
        parts.append(f"Their plain {metric_name(plain.metric)} is {with_interval(plain)}.")
    if finding.verdict == Verdict.NOT_SHOWN and finding.control == CONSTANT:
        parts.append("They do not clearly beat the constant forecast that is best in hindsight.")
    sample = f"{plain.n:,} boundaries of {counted(plain.groups, 'group')}"
    if findings.settings["hold_out"]:
        sample += f" with {' or '.join(findings.settings['hold_out'])}, none of them trained on"
    parts.append(f"That is on {sample}.")
    parts.append(_class_counts(findings))
    sensitivity = could_have_shown(finding, metric_name(value.metric))
    if value.is_small_sample and not sensitivity:
        parts.append(small_sample())
    return sentences([*parts, sensitivity])


def _class_counts(findings: ForecastFindings) -> str:
    """Say how often each of two classes occurs, and in how few groups the rarer one does."""
    counts = findings.class_counts()
    if not counts:
        return ""
    negative, positive = counts
    sentence = (
        f"{code(findings.target)} is {class_name(positive.name)} at {positive.boundaries:,} of "
        f"those boundaries and {class_name(negative.name)} at {negative.boundaries:,}"
    )
    rarer = min(counts, key=lambda count: count.groups)
    if rarer.groups == rarer.boundaries:
        return f"{sentence}."
    return f"{sentence}, and is {class_name(rarer.name)} in {counted(rarer.groups, 'group')}."


def _opening_with_place(findings: ForecastFindings) -> str:
    """Start a sentence on a result, with where it was measured if that is not everywhere."""
    if not findings.settings.get("whole_response"):
        return "The"
    if findings.settings.get("follows_reasoning"):
        return "After the reasoning, which may already show it, and before the answer, the"
    return f"At the first boundary of a {findings.settings.get('monitored') or 'response'}, the"


def beyond(findings: ForecastFindings, question: Question) -> str:
    """Answer whether the activations add to the text, or add more than the peer's."""
    finding = findings.by_question[question]
    parts = [verdict_in_words(finding)]
    gains = findings.gains(question, findings.value(MAIN_READER))
    if not gains or gains[0].value is None:
        return parts[0]
    if question == Question.BEYOND_TEXT:
        joint = findings.value(JOINT_READER)
        parts.append(
            f"The text with the activations reaches {level_of(joint)} in "
            f"{metric_name(joint.metric)}."
        )
    for gain in gains:
        level = level_of(findings.value(gain.other or ""))
        opponent = _opponent(findings, gain)
        parts.append(f"{opponent} reaches {level}, so the gain is {with_interval(gain)}.")
    is_said = headline_says_out_of_reach(
        findings.by_question[Question.BEYOND_TEXT], findings.by_question[Question.BEYOND_PEER]
    )
    if not (is_said and finding.evidence and finding.evidence.is_out_of_reach):
        parts.append(could_have_shown(finding, metric_name(gains[0].metric)))
    return sentences(parts)


def _opponent(findings: ForecastFindings, gain: Estimate) -> str:
    if gain.other == TEXT_READER:
        return "The text alone"
    opponent = findings.readers[gain.other or ""]
    return f"The text with the activations of {opponent_in_words(opponent)}"


def by_confound(findings: ForecastFindings) -> str:
    return sentences(_confound(findings, confound) for confound in findings.confounds())


def _confound(findings: ForecastFindings, confound: Confound) -> str:
    within, alone = confound.within, confound.alone
    parts = []
    if alone and alone.value is not None:
        parts.append(
            f"The label `{confound.name}` alone reaches {with_interval(alone)} in "
            f"{metric_name(alone.metric)}."
        )
    if within.value is None:
        parts.append("The target never varies within it, so it may explain everything.")
        if confound.name != PROMPT:
            parts.append(f"If its examples belong together, capture with --group {confound.name}.")
        return sentences(parts)

    if confound.part == Part.LATER:
        among = "Among the responses to one prompt, at their later boundaries"
    elif confound.name == PROMPT:
        among = f"Among the responses to one prompt, which differ in {within.groups:,} groups"
    else:
        among = f"Among examples with the same `{confound.name}`"
    formula = metric_name(within.metric.partition(" ")[0])
    parts.append(f"{among}, the {formula} of the activations is {with_interval(within)}.")
    is_at_first_boundary = confound.part != Part.LATER and findings.settings.get("whole_response")
    if confound.name == PROMPT and is_at_first_boundary:
        parts.append("They share their first boundary, so a forecast there is about the prompt.")
    elif confound.part and confound.gains:
        gain = min(confound.gains, key=lambda gain: gain.merit)
        parts.append(f"There, `{gain.method}` minus its best opponent is {with_interval(gain)}.")
    if confound.part == Part.CONFOUND and confound.name != PROMPT:
        parts.append(f"For verdicts within it, add --within {confound.name}.")
    return sentences(parts)


def by_tokens_written(findings: ForecastFindings) -> str:
    later = _later_stretches(findings, MAIN_READER)
    if not later:
        return ""
    levels = [f"{level_of(value)} after {tokens_of(value)} tokens" for value in later]
    parts = [f"In {metric_name(later[0].metric)}, the activations reach {listed(levels)}."]
    texts = _later_stretches(findings, TEXT_READER)
    if texts:
        parts.append(f"The text alone reaches {listed([level_of(text) for text in texts])}.")
    if not findings.is_of_futures:
        parts.append(
            "A later boundary may come after the event, and is then no forecast. So the verdicts "
            "go by the first."
        )
    return sentences(parts)


def _later_stretches(findings: ForecastFindings, reader: str) -> list[Estimate]:
    """Return a reader's results by the tokens written, without any that the verdicts go by."""
    stretches = findings.stretches(Part.WRITTEN, reader)
    return [stretch for stretch in stretches if stretch.nearest or findings.is_of_futures]


def how_early(findings: ForecastFindings) -> str:
    earliness = findings.earliness()
    if earliness is None:
        return ""
    event = findings.settings["event"]
    if not earliness.reached[Question.READABLE]:
        return (
            f"Not shown. Among boundaries that are equally far into their responses, those nearest "
            f"to {event} do not clearly stand out."
        )
    parts = ["Only boundaries that are equally far into their responses are compared."]
    for question, claim in _EARLY_CLAIMS.items():
        reached = earliness.reached.get(question, 0)
        if not reached:
            parts.append(f"It is not shown at any distance that they {claim}.")
            break
        furthest = earliness.stretches[reached - 1]
        distance = f"as far as {tokens_of(furthest)} tokens before {event}"
        if question == Question.READABLE:
            parts.append(
                f"The activations {claim} {distance}, where they reach {with_interval(furthest)}."
            )
        else:
            parts.append(f"They {claim} {distance}.")
        if question == Question.READABLE and reached == len(earliness.stretches):
            parts.append("No boundary lies further ahead.")
    return sentences(parts)


def causal(findings: ForecastFindings) -> str:
    effect = findings.steering()
    if effect is None:
        return ""
    contrast = effect.contrast
    measured = steered_quantity(effect)
    parts = [
        verdict_in_words(effect.finding),
        f"At {contrast.n:,} boundaries, with {counted(effect.samples, 'rollout')} for each push, "
        f"pushing up in place of down changes {measured} by {with_interval(contrast)}.",
        f"For {len(effect.random_contrasts)} random directions of that size, the typical "
        f"change is {effect.typical_random_effect:.2f}.",
        _why_not_causal(effect.finding, contrast),
        could_have_shown(effect.finding, measured),
    ]
    if effect.horizon:
        parts.append(
            f"The outcome is that within {effect.horizon:,} tokens, and up to "
            f"{effect.most_cut_off:.0%} of the texts run on beyond those."
        )
    elif effect.most_cut_off:
        parts.append(f"Up to {effect.most_cut_off:.0%} of a push's rollouts were cut off.")
    return sentences([*parts, *effect.assumed])


def steered_quantity(effect: SteeringEffect) -> str:
    """Name what a push is meant to change."""
    outcome = code(effect.contrast.metric)
    if effect.measured_class:
        return f"the probability that {outcome} is {class_name(effect.measured_class)}"
    return outcome


def _why_not_causal(finding: Finding, contrast: Estimate) -> str:
    if finding.verdict != Verdict.NOT_SHOWN or finding.evidence is None:
        return ""
    if finding.evidence.lead < 0:
        return "So the push has an effect, but against the forecast."
    if contrast.lead:
        return "So it has an effect, but not clearly more than random directions have."
    return "So the direction may only predict."


def against_other_runs(findings: ForecastFindings) -> str:
    contrasts = [
        contrast for contrast in findings.run_contrasts() if contrast.method == MAIN_READER
    ]
    return sentences(
        f"The activations' result is {BETTER[contrast.lead]} here than in `{contrast.other_run}`: "
        f"{with_interval(contrast)} in {metric_name(contrast.metric)}, paired on "
        f"{counted(contrast.n, 'example')}."
        for contrast in contrasts[:_MOST_RUNS]
        if contrast.value is not None
    )
