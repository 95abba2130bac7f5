"""Whether trained decoders beat themselves, trained in the same way on a peer's activations."""

from psc_eval.findings.finding import Finding, Question, Verdict, judge, withhold
from psc_eval.findings.run_results import RunMethod, RunResults


def peer_fits(results: RunResults) -> list[RunMethod]:
    """Return the decoders of a run that were trained on a peer."""
    return [decoder for decoder in results.decoders.values() if decoder.role == "peer"]


def beyond_peer_fits(results: RunResults, of_contest: Finding) -> Finding:
    """Answer `beyond_peer` for a run that has such decoders, given the contest's own answer.

    A peer loses something in translation, so a yes must also hold in the contest, which has none.
    """
    finding = _against_peer_fits(results)
    if finding.verdict != Verdict.YES or of_contest.verdict == Verdict.YES:
        return finding
    reason = of_contest.reason or (
        f"{finding.method} beats {finding.control}, but that may be due to what the peer loses in "
        "translation: the contest, which needs none, does not show a gain over the peer."
    )
    return withhold(Question.BEYOND_PEER, reason, finding.method, finding.evidence)


def _against_peer_fits(results: RunResults) -> Finding:
    """Judge each decoder against its fit on a peer. All must win, so none is picked by luck."""
    controls = [decoder.name for decoder in peer_fits(results)]
    pairs = [
        (name, control)
        for name in results.decoders
        for control in controls
        if control in results.controls_of(name, "decoder")
    ]
    originals = [name for name, _ in pairs]
    flaws = results.flaws_of("decoder", *originals, *controls)
    if not results.measures_closeness:
        flaws.append(
            f"No score measures how near a guess is to the true {results.noun}. Add -s cosine."
        )
    flaws += [
        f"{name} and {control} have no scored example in common. Decode both on the same ones."
        for name, control in pairs
        if (name, control) not in results.contrasts
    ]
    contrasts = [results.contrasts[pair] for pair in pairs if pair in results.contrasts]
    if not contrasts:
        return withhold(Question.BEYOND_PEER, " ".join(flaws), next(iter(originals), None))
    # The finding names the decoder of its evidence, which is the first contrast that fails.
    contrasts.sort(key=lambda contrast: contrast.lead > 0)
    return judge(Question.BEYOND_PEER, contrasts[0].method, contrasts, flaws)
