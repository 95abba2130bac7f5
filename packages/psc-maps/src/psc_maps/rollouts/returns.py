"""What comes back after a unit was displaced, beside rollouts that kept it or drew it anew."""

from dataclasses import dataclass

from psc_core import Generation, internal
from psc_maps.outcomes.named import NamedOutcome
from psc_maps.rollouts.document import ResampledDocument
from psc_maps.rollouts.meaning import MeaningComparer
from psc_maps.rollouts.saved import PERTURBED, PLAIN, SavedRollout
from psc_maps.rollouts.units import RolloutUnits


@dataclass(frozen=True)
class _ComparedRollout:
    """A rollout in the comparison at one boundary."""

    boundary: int
    condition: str
    rollout: SavedRollout
    units: list[str]
    """The rollout's units after the one that was inserted, kept or drawn anew."""


def returns_of(
    document: ResampledDocument,
    outcome: NamedOutcome,
    units: RolloutUnits,
    meaning: MeaningComparer,
) -> list[internal.Row]:
    """Return a document's rows of returns.parquet. Its outcomes must have one spelling each."""
    examples = document.response.examples
    actuals = document.actuals(outcome)
    compared = [
        entry
        for boundary in document.perturbable
        for entry in _compared_at(document, boundary, units)
    ]
    pairs = [
        (examples[entry.boundary].reference, unit) for entry in compared for unit in entry.units
    ]
    likenesses = iter(meaning.compare(pairs))

    rows = []
    for entry in compared:
        of_its_units = [next(likenesses) for _ in entry.units]
        actual = actuals[entry.boundary].outcome
        reached = entry.rollout.outcome
        if entry.condition == "kept" and actuals[entry.boundary].settles:
            spelling = _outcome_with_true_unit(document, entry, outcome, units)
            reached = outcome.merge([actual, spelling])[spelling]
        rows.append(
            {
                "example": examples[entry.boundary].id,
                "condition": entry.condition,
                "sample": entry.rollout.sample,
                "outcome_returns": None if actual in internal.NOT_KNOWN else reached == actual,
                "similarity": max((likeness.cosine for likeness in of_its_units), default=None),
                "content_returns": any(likeness.is_same for likeness in of_its_units),
            }
        )
    return rows


def _outcome_with_true_unit(
    document: ResampledDocument, kept: _ComparedRollout, outcome: NamedOutcome, units: RolloutUnits
) -> str:
    """Read a rollout of the next boundary from before the true unit, which may hold a match."""
    example, following = document.response.examples[kept.boundary : kept.boundary + 2]
    true_unit = following.seen_tokens[len(example.seen_tokens) :]
    generation = Generation("", kept.rollout.tokens or [], kept.rollout.finished)
    return outcome.spell(units.builder.build(example, generation, true_unit))


def _compared_at(
    document: ResampledDocument, boundary: int, units: RolloutUnits
) -> list[_ComparedRollout]:
    """Return as many rollouts of each condition as the boundary has perturbed ones.

    The plain ones are the first, since whether later ones were drawn may depend on their outcomes.
    """
    count = 0
    while document.key(boundary, PERTURBED, count) in document.rollouts:
        count += 1
    sources = {
        "perturbed": (boundary, PERTURBED),
        "kept": (boundary + 1, PLAIN),
        "resampled": (boundary, PLAIN),
    }
    compared = []
    for condition, (start, drawn_as) in sources.items():
        example = document.response.examples[start]
        for rollout in document.first_rollouts(start, drawn_as, count):
            texts = units.texts(example, rollout.tokens or [], rollout.inserted or "")
            if condition == "resampled":
                texts = texts[1:]
            compared.append(_ComparedRollout(boundary, condition, rollout, texts))
    return compared
