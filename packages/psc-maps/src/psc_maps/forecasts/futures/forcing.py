"""Stops the model at each resampled boundary, makes it answer at once, and records the answer."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from psc_core import (
    Document,
    Example,
    Generation,
    LanguageModel,
    Request,
    Sampling,
    Store,
    internal,
    kit,
)
from psc_maps.forecasts.futures.distributions import read_boundaries, read_rollouts
from psc_maps.forecasts.futures.entropy import last_site, next_token_distributions
from psc_maps.forecasts.labels import LabelledStore
from psc_maps.forecasts.settings import FitForecast
from psc_maps.outcomes.named import NamedOutcome
from psc_maps.outcomes.rollout_future import FutureBuilder

_MAX_ANSWER_TOKENS = 32
_DOCUMENTS_PER_PART = 16
_SENTENCE = re.compile(r"\S.*(?:\n|[.!?]\s)")


def force_answers(
    settings: FitForecast, store: Store, model: LanguageModel, has_logits: bool
) -> None:
    """Write what forced.parquet still lacks. Only a model that `has_logits` gives confidences."""
    futures = settings.futures_folder
    recorded = {
        "target": futures.outcome,
        "outcome": futures.outcome,
        "store": store.origin,
        "futures": futures.digest,
        "cue": settings.cue,
    }
    provenance = kit.Provenance(format="forced", settings=recorded)
    output = internal.TableOutput(
        settings.forced_file, internal.FORCED_SCHEMA, provenance, _DOCUMENTS_PER_PART
    )
    if not output.whole:
        work = _Forcing(settings, store, model, has_logits)
        documents = work.boundaries["document"].nunique()
        internal.run_parts("forcing answers", work, work.documents(), documents, output)


def forcing_text(example: Example, markers: kit.Markers, cue: str) -> str:
    """Return what is written after a boundary: the end of any open reasoning, and the cue."""
    ends_in_space = example.text[: example.seen][-1:].isspace()
    if example.section == "reasoning":
        _, before_close, after_close = markers.spacing
        closing = markers.close + after_close + markers.answer_header
        return ("" if ends_in_space else before_close) + closing + cue
    if ends_in_space or example.paragraph == 0:
        return cue
    return f"\n\n{cue}"


@dataclass(frozen=True)
class AnswerEnds:
    """Tells when a forced answer is whole: the cue's brace has closed, or else its sentence."""

    cue: str

    def __call__(self, text: str, token_ends: Sequence[int]) -> bool:
        open_braces = self.cue.count("{") - self.cue.count("}")
        if open_braces > 0:
            return text.count("}") - text.count("{") >= open_braces
        return _SENTENCE.search(text) is not None


@dataclass(frozen=True)
class _ForcedAnswer:
    """What the model wrote after the cue at one boundary."""

    cue: list[int]
    """The tokens that were put after the boundary, with any markers."""
    generation: Generation
    confidence: float | None


class _Forcing:
    """Turns some documents into rows of forced.parquet, one for each resampled boundary."""

    def __init__(
        self, settings: FitForecast, store: Store, model: LanguageModel, has_logits: bool
    ) -> None:
        futures = settings.futures_folder
        self._cue = settings.cue
        self._has_logits = has_logits
        # The rollouts were graded by the store's own labels, so --labels has no say here.
        self._source = LabelledStore(store, None)
        self._model = model
        self._outcome = NamedOutcome(futures.outcome)
        division = store.division
        self._builder = FutureBuilder(model, division)
        self._context = model.render(Document(prompt="a"), division.markers).context
        self.boundaries = read_boundaries(futures)
        self._spellings_by_document = read_rollouts(futures).groupby("document")["outcome"].unique()

    def documents(self) -> Iterator[list[Example]]:
        """Yield the resampled examples of each document that has any."""
        for examples in self._source.documents():
            resampled = [example for example in examples if example.id in self.boundaries.index]
            if resampled:
                yield resampled

    def __call__(self, documents: list[list[Example]]) -> list[internal.Row]:
        examples = [example for document in documents for example in document]
        answers = self._answer(examples)
        rows = []
        for document in documents:
            rows_of_document = [self._row(example, answers.get(example.id)) for example in document]
            self._spell_as_rollouts(rows_of_document)
            rows += rows_of_document
        return rows

    def _answer(self, examples: Sequence[Example]) -> dict[str, _ForcedAnswer]:
        """Return the forced answer of each example whose context has room for the cue."""
        cues = {}
        requests = []
        for example in examples:
            text = forcing_text(example, self._builder.markers, self._cue)
            cue = self._model.tokenize(text)
            if example.position + 1 + len(cue) <= self._context:
                cues[example.id] = cue
                requests.append(Request([*example.seen_tokens, *cue]))
        sampling = Sampling(
            max_new_tokens=_MAX_ANSWER_TOKENS,
            temperature=0,
            one_paragraph=False,
            until=AnswerEnds(self._cue),
        )
        generations = self._model.generate(requests, sampling)
        confidences: list[float | None] = [None] * len(requests)
        if self._has_logits:
            confidences = _confidences(self._model, requests, generations, AnswerEnds(self._cue))
        answers = map(_ForcedAnswer, cues.values(), generations, confidences)
        return dict(zip(cues, answers, strict=True))

    def _row(self, example: Example, answer: _ForcedAnswer | None) -> internal.Row:
        boundary = self.boundaries.loc[example.id].to_dict()
        row = {**boundary, "target": self._outcome.name, "example": example.id}
        if answer is None:
            return row | {"cost": 0, "text": "", "outcome": None}
        future = self._builder.build(example, answer.generation, answer.cue)
        return row | {
            "cost": future.tokens,
            "text": future.text,
            "outcome": self._outcome.spell(future),
            "confidence": answer.confidence,
        }

    def _spell_as_rollouts(self, rows: list[internal.Row]) -> None:
        """Give the forced answers of one document the spellings that its rollouts have."""
        known = [rows[0]["actual"], *self._spellings_by_document.get(rows[0]["document"], ())]
        answered = [row for row in rows if row["outcome"] is not None]
        merged = self._outcome.merge([*known, *(row["outcome"] for row in answered)])
        for row in answered:
            row["outcome"] = merged[row["outcome"]]


def _confidences(
    model: LanguageModel,
    requests: Sequence[Request],
    generations: Sequence[Generation],
    answer_ends: AnswerEnds,
) -> list[float | None]:
    """Return the model's probability of each answer, or None where it has written none."""
    answers = []
    sequences = []
    positions = []
    for request, generation in zip(requests, generations, strict=True):
        answer = generation.tokens
        if len(answer) > 1 and answer_ends(generation.text, ()):
            answer = answer[:-1]  # The closing token has many spellings, such as `}` and `}.`.
        last_of_cue = len(request.tokens) - 1
        answers.append(answer)
        sequences.append([*request.tokens, *answer])
        positions.append(range(last_of_cue, last_of_cue + len(answer)))

    streams = model.streams(sequences, positions, [last_site(model)])[:, 0]
    distributions = next_token_distributions(model, streams)
    confidences: list[float | None] = []
    for answer in answers:
        log_probability = sum(next(distributions)[token] for token in answer)
        confidences.append(math.exp(log_probability) if answer else None)
    return confidences
