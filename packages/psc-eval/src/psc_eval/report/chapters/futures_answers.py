"""What a run's rollouts show, in words. Each answer is empty if the run has nothing on it."""

from psc_core.internal import COMMITTED, NEXT_UNIT, NOT_KNOWN
from psc_eval.database.queries import fetch
from psc_eval.findings.futures import FuturesFindings
from psc_eval.report.wording import counted, sentences
from psc_eval.statistics.estimate import FEW_GROUPS, Estimate

_OUTCOMES = {
    "answer": "A rollout's outcome is the answer that it ends in.",
    "correct": "A rollout's outcome is whether it ends in the right answer.",
    "matches": "A rollout's outcome is whether it matches the pattern.",
    "mentions": "A rollout's outcome is whether it has the words.",
    NEXT_UNIT: "Each rollout stops after one {noun}.",
}
_STEERING = {"explicit": "Explicit.", "implicit": "Implicit.", "neither": "Neither is shown."}
_UNITS_WITH_EFFECT = """
    SELECT count(DISTINCT example) AS units, count(DISTINCT document) AS documents
    FROM unit_effects WHERE run = $run AND significant"""
_OPEN_THOUGH_UNANIMOUS = """
    WITH last_boundaries AS (
        SELECT run, example, actual AS outcome FROM _futures
        WHERE run = $run AND NOT list_contains($not_known, actual)
            AND document IN (SELECT document FROM commitments WHERE run = $run AND example IS NULL)
        QUALIFY row_number() OVER (
            PARTITION BY document ORDER BY if(settles, "row", NULL) NULLS LAST, "row" DESC
        ) = 1
    )
    SELECT count(*) AS responses
    FROM last_boundaries JOIN outcome_curves USING (run, example, outcome)
    WHERE count = n AND n > 0"""
_NEXT_UNITS = """
    SELECT avg(units) AS units, avg(rollouts) AS rollouts FROM (
        SELECT count(DISTINCT outcome) AS units, count(*) AS rollouts FROM _rollouts
        WHERE run = ? AND condition = 'plain' AND finished GROUP BY example
    )"""


def commitment(findings: FuturesFindings) -> str:
    point = findings.commitment_point
    from_start, never = findings.committed_from_start, findings.never_committed
    if point is None or from_start is None or never is None:
        return (
            "This run cannot say. That takes finished responses whose own outcome is known, and "
            "most of whose rollouts finish too."
        )
    noun = findings.results.noun
    parts = [
        f"On average a response commits {_percent(point.value)} of the way through its "
        f"{findings.progress_counts} ({_interval(point)}, {counted(point.n, 'response')}).",
        f"That is the boundary from which its outcome stays at a probability of {COMMITTED} or "
        "above.",
        f"Before their first {noun}, {_share(from_start)} of the responses have committed.",
        f"At their last boundary, {_share(never)} are still open, and these count as committing "
        "at their end.",
        _too_few_rollouts(findings),
    ]
    if not findings.settings.get("whole_response"):
        parts.append(f"A response is taken to end with the first {noun} that settles this outcome.")
    if point.left_out:
        left_out = counted(point.left_out, "response")
        parts.append(f"This leaves out {left_out} whose outcome is unfinished or not known.")
    if point.groups < FEW_GROUPS:
        parts.append(f"This is a small sample, of {counted(point.groups, 'prompt')}.")
    return sentences(parts)


def _too_few_rollouts(findings: FuturesFindings) -> str:
    """Say how many responses count as open only because a few rollouts prove little."""
    results = findings.results
    parameters = {"run": results.run, "not_known": list(NOT_KNOWN)}
    [unanimous] = fetch(results.db, _OPEN_THOUGH_UNANIMOUS, parameters)
    if not unanimous["responses"]:
        return ""
    return (
        f"In {counted(unanimous['responses'], 'such response')}, all the rollouts of that boundary "
        "agree and are merely too few, so more of them may put the commitment earlier."
    )


def effects(findings: FuturesFindings) -> str:
    share, results = findings.units_with_effect, findings.results
    if share is None:
        return ""
    [flagged] = fetch(results.db, _UNITS_WITH_EFFECT, {"run": results.run})
    tested = f"the {counted(share.n, results.noun)} with rollouts before and after"
    if not flagged["units"]:
        return (
            f"Of {tested}, none significantly changed the probability of an outcome. More rollouts "
            "would find smaller effects."
        )
    return (
        f"Of {tested}, {flagged['units']:,} significantly changed the probability of an outcome, "
        f"in {counted(flagged['documents'], 'response')}. That is {_share(share)}. False "
        "discoveries are held to 5%, and more rollouts would find smaller effects."
    )


def returns(findings: FuturesFindings) -> str:
    noun = findings.results.noun
    parts = []
    outcome = findings.return_rate("outcome_returns", "perturbed", "all")
    if outcome:
        parts.append(
            f"With an unlike {noun} in place of the true one, the response's own outcome comes "
            f"back in {_percent(outcome.value)} of the rollouts ({_interval(outcome)})."
        )
        parts.append(_unperturbed(findings, "outcome_returns"))
    content = findings.return_rate("content_returns", "perturbed", "all")
    if content:
        parts.append(
            f"The content of the displaced {noun} comes back in {_percent(content.value)} of the "
            f"perturbed rollouts ({_interval(content)})."
        )
        parts.append(_unperturbed(findings, "content_returns"))
    return sentences(parts)


def _unperturbed(findings: FuturesFindings, metric: str) -> str:
    """Set a share of perturbed rollouts beside those of the rollouts that were not."""
    conditions = {
        "kept": f"after the true {findings.results.noun}",
        "resampled": "if the model samples freely",
    }
    parts = []
    for condition, in_words in conditions.items():
        share = findings.return_rate(metric, condition, "all")
        if share:
            parts.append(f"in {_share(share)} {in_words}")
    return f"It does so {', and '.join(parts)}." if parts else ""


def steering(findings: FuturesFindings) -> str:
    if findings.steering is None:
        return ""
    meaning = (
        "Steering is explicit if a perturbed model still heads for the same output, and implicit "
        "if it goes down another path."
    )
    return sentences([_STEERING[findings.steering.kind], findings.steering.reason, meaning])


def next_units(findings: FuturesFindings) -> str:
    results = findings.results
    [mean] = fetch(results.db, _NEXT_UNITS, [results.run])
    if mean["units"] is None:
        return "This run has no plain rollouts that finished."
    return (
        f"On average a boundary has {mean['rollouts']:.1f} finished rollouts, which hold "
        f"{mean['units']:.1f} different {results.noun}s. The report shows them beside the true "
        "one, and `psc eval --futures` scores a decoder's guesses against them."
    )


def tested(findings: FuturesFindings) -> str:
    size, noun = findings.size, findings.results.noun
    boundaries = "1 boundary" if size.boundaries == 1 else f"{size.boundaries:,} boundaries"
    parts = [
        f"The model was continued {counted(size.rollouts, 'time')} from {boundaries} of "
        f"{counted(size.documents, 'response')}. A boundary is the last token before a {noun}, "
        "and each continuation is a rollout."
    ]
    if size.perturbed:
        parts.append(f"There are also {counted(size.perturbed, 'perturbed rollout')}.")
    if size.tokens:
        parts.append(f"The rollouts hold {counted(size.tokens, 'token')}.")
    meaning = _OUTCOMES.get(findings.outcome.partition(":")[0])
    if meaning:
        parts.append(meaning.format(noun=noun))
    else:
        parts.append(f"A rollout's outcome is `{findings.outcome}`.")
    screening = findings.screening
    if screening:
        parts.append(
            f"Of {counted(screening.prompts, 'prompt')}, the {screening.kept:,} whose outcome "
            "varied were picked out first, and all figures are of those alone."
        )
    return sentences(parts)


def _share(estimate: Estimate) -> str:
    """Format a share for a sentence, such as `34% (95% interval 31% to 38%)`."""
    return f"{_percent(estimate.value)} ({_interval(estimate)})"


def _interval(estimate: Estimate) -> str:
    if estimate.ci_low is None or estimate.ci_high is None:
        return "too few groups for an interval"
    return f"95% interval {_percent(estimate.ci_low)} to {_percent(estimate.ci_high)}"


def _percent(share: float | None) -> str:
    """Format a share, with a decimal if it would otherwise be rounded to none or to all."""
    share = share or 0.0
    is_near_an_end = 0 < share < 0.01 or 0.99 < share < 1
    return f"{share:z.1%}" if is_near_an_end else f"{share:z.0%}"
