"""The contest of readers, in words and as a table."""

from psc_eval.findings.contest import ContestFindings
from psc_eval.findings.finding import Finding, Verdict
from psc_eval.report.names import INTERVALS, reader_description
from psc_eval.report.tables import Table, TableRow
from psc_eval.report.verdicts import BETTER, could_have_shown, opponent_in_words
from psc_eval.report.wording import counted, in_brackets, sentences, with_interval
from psc_eval.statistics.estimate import Estimate
from psc_eval.statistics.readers import JOINT_READER, TEXT_READER


def contest_evidence(contest: ContestFindings, finding: Finding, with_power: bool = True) -> str:
    """Give the contrasts behind one of the contest's verdicts, unless that is withheld.

    `with_power` adds how large a difference could have been shown.
    """
    if finding.evidence is None or finding.verdict == Verdict.WITHHELD:
        return ""
    contrast = finding.evidence
    if contest.readers[str(contrast.other)].role == "shuffled":
        subject = f"a linear fit from them to the next {contest.results.noun}'s meaning"
    else:
        subject = "the text with these activations"
    parts = [f"In the contest, {subject} is {_compare(contest, contrast)}."]
    against_text = contest.contrast(JOINT_READER, TEXT_READER)
    if against_text and contest.readers[str(contrast.other)].role == "untrained":
        parts.append(f"It is {_compare(contest, against_text)}.")
    if with_power:
        parts.append(could_have_shown(finding, contrast.metric))
    return sentences(parts)


def _compare(contest: ContestFindings, contrast: Estimate) -> str:
    control = contest.readers[str(contrast.other)]
    if control.role == "shuffled":
        rival = "from the activations of another prompt's response"
    elif control.role == "text":
        rival = "the text alone"
    else:
        rival = f"the text with those of {opponent_in_words(control)}"
    return f"{BETTER[contrast.lead]} than {rival}: {with_interval(contrast)} in cosine"


def what_the_contest_tested(contest: ContestFindings) -> str:
    if not contest.means:
        return ""
    sample = max(contest.means.values(), key=lambda mean: mean.n)
    folds = contest.settings.get("folds") or 1
    in_folds = f", in {folds} folds" if folds > 1 else ""
    parts = [
        "In the contest, linear readers predicted the embedding of the next "
        f"{contest.results.noun} at {counted(sample.n, 'point')} "
        f"from {counted(sample.groups, 'prompt')}"
        f"{in_folds}, and were scored by its cosine with the true one.",
    ]
    if not contest.flaws:
        parts.append("No reader was fitted or tuned on the prompts that it is scored on.")
    if contest.settings.get("within"):
        parts.append(f"Its shuffle is among examples of the same {contest.settings['within']}.")
    return sentences(parts)


def contest_table(contest: ContestFindings) -> Table:
    noun = contest.results.noun
    rows: list[TableRow] = []
    for name in contest.readers:
        mean = contest.means[name]
        lead = "" if name == JOINT_READER else in_brackets(contest.contrast(JOINT_READER, name))
        rows.append([name, in_brackets(mean), lead, mean.n])
    remark = (
        f"The cosine of each reader's prediction with the next {noun}'s embedding. It is not on "
        f"the scale of the decoders' scores. {INTERVALS}"
    )
    if contest.flaws:
        remark = sentences([remark, "No verdict follows from these numbers.", *contest.flaws])
    explained = {name: reader_description(reader, noun) for name, reader in contest.readers.items()}
    columns = ["reader", "cosine", f"{JOINT_READER} minus it", "n"]
    return Table("contest", "The contest", remark, columns, rows, explained)
