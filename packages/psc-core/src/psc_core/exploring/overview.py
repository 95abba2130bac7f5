"""What an `Explorer` has loaded and what it allows, as plain data."""

from pydantic import BaseModel

from psc_core.exploring.setup import MOST_STRENGTH, Setup
from psc_core.io.table_reader import MAX_CHARACTERS
from psc_core.registry.installed import plugins
from psc_core.registry.recipes import usage_of

MOST_SAMPLES = 1024
MOST_BRANCHES = 1000
_OUTCOMES_WITHOUT_CLASSES = ("remaining",)


class DecoderFacts(BaseModel):
    name: str
    description: str
    """Words that can follow its name."""
    reads: list[str]


class ForecastFacts(BaseModel):
    name: str
    target: str
    gives: str
    classes: list[str]
    threshold: float | None
    pooling: str
    can_push: bool


class OutcomeFacts(BaseModel):
    usage: str
    """How it is written, such as `matches:REGEX`."""
    help: str


class Overview(BaseModel):
    """What an `Explorer` has loaded, and what it allows."""

    model: str
    unit: str
    noun: str
    section: str
    context: int
    max_new_tokens: int
    sampling: dict[str, int | float]
    decoders: list[DecoderFacts]
    forecasts: list[ForecastFacts]
    outcomes: list[OutcomeFacts]
    transcripts: int
    limits: dict[str, int]
    notes: list[str]


def overview_of(setup: Setup, transcripts: int) -> Overview:
    """Describe a setup. That loads its model and its decoders."""
    noun = setup.division.noun
    rendering = setup.model.render_any_prompt(setup.division.markers)
    decoders = [
        DecoderFacts(
            name=name,
            description=loaded.description.replace("{noun}", noun),
            reads=list(loaded.decoder.reads),
        )
        for name, loaded in setup.decoders.items()
    ]
    forecasts = [
        ForecastFacts(
            name=name,
            target=forecast.header.target_in_words,
            gives=forecast.facts()["gives"],
            classes=forecast.header.classes,
            threshold=forecast.threshold,
            pooling=forecast.header.pooling.name,
            can_push=setup.cursor.reads_transplants and not forecast.header.is_multiclass,
        )
        for name, forecast in setup.forecasts.items()
    ]
    return Overview(
        model=setup.model.info.name,
        unit=setup.division.unit,
        noun=noun,
        section=setup.division.section,
        context=rendering.context,
        max_new_tokens=setup.sampling.max_new_tokens,
        sampling=setup.sampling.distribution,
        decoders=decoders,
        forecasts=forecasts,
        outcomes=_outcomes(has_calls=rendering.call_format is not None),
        transcripts=transcripts,
        limits={
            "characters": MAX_CHARACTERS,
            "samples": MOST_SAMPLES,
            "branches": MOST_BRANCHES,
            "strength": MOST_STRENGTH,
        },
        notes=setup.notes,
    )


def _outcomes(has_calls: bool) -> list[OutcomeFacts]:
    outcomes = []
    for entry in plugins().of_kind("outcome"):
        needs_calls = getattr(entry.load(), "needs_calls", False)
        if entry.name not in _OUTCOMES_WITHOUT_CLASSES and (has_calls or not needs_calls):
            outcomes.append(OutcomeFacts(usage=usage_of("outcome", entry.name), help=entry.help))
    return outcomes
