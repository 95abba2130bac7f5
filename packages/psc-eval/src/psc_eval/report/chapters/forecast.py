"""The chapter of a forecast: its findings in words, and the table of its readers."""

from psc_core.internal import Row
from psc_eval.findings.finding import Finding, Verdict
from psc_eval.findings.forecasts import JOINT_READER, MAIN_READER, Earliness, ForecastFindings
from psc_eval.findings.run_results import RunResults
from psc_eval.report.chapters.chapter import WHAT_WAS_TESTED, Answer, Chapter, answered
from psc_eval.report.names import FORECAST_METRICS, INTERVALS, explain_metric
from psc_eval.report.tables import Table, TableRow
from psc_eval.report.transcripts import forecasts_in_transcripts
from psc_eval.report.verdicts import GAIN, small_sample, verdict_in_words
from psc_eval.report.wording import in_brackets, sentences, with_interval

_TARGETS = {
    "remaining": "the number of tokens that are left to write",
    "last": "whether the next {noun} is the last",
    "kind": "whether the next {noun} is the first, a heading or body text",
    "matches": "whether the rest of the response matches the pattern",
    "correct": "whether the response gives the right answer",
}


class ForecastChapter(Chapter):
    def __init__(self, results: RunResults, target: str) -> None:
        super().__init__(results)
        self.findings = ForecastFindings(results, target)

    @property
    def subject(self) -> str:
        """What is forecast: the target, or one of its two classes."""
        target, classes = self.findings.target, self.findings.classes
        if len(classes) == 2 and classes[1] != "true":
            return f"{target} = {classes[1]}"
        return target

    def answers(self) -> list[Answer]:
        findings = self.findings
        question = f"Can {self.subject} be forecast?"
        if not findings.values:
            return answered((question, "This run cannot say, since it was interrupted."))
        earliness = findings.earliness()
        return answered(
            (question, self._readable()),
            ("Do the activations beat the visible text?", self._beyond_text()),
            ("Do they beat another model's?", self._beyond_peer()),
            ("How early?", how_early(earliness, findings.settings["event"]) if earliness else ""),
            ("Does the model use this direction?", self._causal()),
            (WHAT_WAS_TESTED, self._tested()),
        )

    def _readable(self) -> str:
        findings = self.findings
        value = findings.value(MAIN_READER)
        sample = f"{value.n:,} test boundaries of {value.groups:,} groups"
        if findings.settings["hold_out"]:
            sample += f" with {' or '.join(findings.settings['hold_out'])}, none of them trained on"
        parts = [
            verdict_in_words(findings.readable(), self.results.noun),
            f"The {FORECAST_METRICS[value.metric]} of the activations is {with_interval(value)}, "
            f"where chance is {value.chance:.2f}.",
            f"That is on {sample}.",
        ]
        rarer_class = findings.rarer_class()
        if rarer_class:
            name, groups = rarer_class
            parts.append(f"It is {name} in {groups:,} of them.")
        if value.is_small_sample:
            parts.append(small_sample())
        return sentences(parts)

    def _beyond_text(self) -> str:
        findings = self.findings
        best = findings.best_text_reader
        alone = findings.beyond_text()
        jointly = findings.adds_to_text()
        gain = GAIN[1] if jointly.verdict == Verdict.YES else GAIN[0]
        parts = [
            verdict_in_words(alone, self.results.noun),
            f"The best reader of the text is `{best}`, which {self._description(best)}, at "
            f"{findings.value(best).value:.2f}.",
            "The activations differ from it by "
            f"{with_interval(findings.contrast(MAIN_READER, best))}.",
            _deciding_contrast(alone, best),
            f"Adding them to the text gives {gain}: "
            f"{with_interval(findings.contrast(JOINT_READER, best))}.",
            _deciding_contrast(jointly, best),
        ]
        return sentences(parts)

    def _beyond_peer(self) -> str:
        finding = self.findings.beyond_peer()
        if finding.evidence is None:
            return ""
        opening = verdict_in_words(finding, self.results.noun)
        return f"{opening} They differ from the other's by {with_interval(finding.evidence)}."

    def _causal(self) -> str:
        effect = self.findings.steering()
        if effect is None:
            return ""
        contrast = effect.contrast
        parts = [
            verdict_in_words(effect.finding, self.results.noun),
            f"At {contrast.n:,} boundaries, pushing up in place of down changes {contrast.metric} "
            f"by {with_interval(contrast)}.",
            f"For {len(effect.random_contrasts)} random directions of that size, the typical "
            f"change is {effect.typical_random_effect:.2f}.",
        ]
        if effect.most_cut_off > 0:
            parts.append(
                f"Up to {effect.most_cut_off:.0%} of the texts were cut off, "
                "and count as they stand."
            )
        return sentences(parts)

    def _tested(self) -> str:
        findings = self.findings
        return (
            f"The activations are those of {findings.settings['model']['name']} at each boundary, "
            f"which is the last token before a {self.results.noun}. There, {len(findings.readers)} "
            f"readers forecast {self._target_in_words()}. Each is a linear fit to what it reads. "
            "A group is the responses to one prompt, and no test group was used to fit or tune a "
            f"reader. {explain_metric(findings.metrics[0])}"
        )

    def _target_in_words(self) -> str:
        built_in = self.findings.built_in_target
        if built_in:
            return _TARGETS[built_in].format(noun=self.results.noun)
        return f"your label {self.subject}"

    def _description(self, reader: str) -> str:
        return self.findings.readers[reader].description.replace("{noun}", self.results.noun)

    def tables(self) -> list[Table]:
        findings = self.findings
        if not findings.values:
            return []
        tuning = findings.view("forecast_tuning", "chosen")
        chosen = {row["reader"]: row["features"] for row in tuning}
        rows: list[TableRow] = []
        for reader in findings.readers:
            reads = self._description(reader).removeprefix("reads ")
            values = [in_brackets(findings.values[reader, metric]) for metric in findings.metrics]
            rows.append([reader, reads, chosen.get(reader, ""), *values])
        remarks = [*map(explain_metric, findings.metrics), INTERVALS, *findings.settings["remarks"]]
        columns = ["reader", "what it reads", "chosen on validation"]
        columns += [FORECAST_METRICS[metric] for metric in findings.metrics]
        return [Table(f"{findings.target}-readers", "Readers", sentences(remarks), columns, rows)]

    def transcripts(self, budget: int) -> Row | None:
        findings = self.findings
        readers = {reader: self._description(reader) for reader in findings.readers}
        return forecasts_in_transcripts(findings, readers, budget)


def _deciding_contrast(finding: Finding, best_text_reader: str) -> str:
    """Give the contrast behind a verdict, if it is with another reader than the best."""
    if finding.evidence is None or finding.control == best_text_reader:
        return ""
    return f"Against `{finding.control}`, the difference is {with_interval(finding.evidence)}."


def how_early(earliness: Earliness, event: str) -> str:
    furthest = earliness.furthest
    if furthest is None:
        return f"It is unclear: the boundaries nearest to {event} do not show it by themselves."
    answer = (
        f"The activations are above chance as far as {furthest.nearest:,.0f} to "
        f"{furthest.furthest:,.0f} tokens before {event}, where they reach "
        f"{with_interval(furthest)}."
    )
    if earliness.above_chance_beyond:
        answer += (
            f" They are so again in {earliness.above_chance_beyond} of the {earliness.beyond} "
            "stretches further from it."
        )
    return answer
