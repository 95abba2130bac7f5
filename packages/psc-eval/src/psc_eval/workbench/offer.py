"""All that the page may choose from. It stays the same while the server runs."""

import secrets
from collections.abc import Sequence
from typing import Any

from psc_core import Explorer, PscError
from psc_eval.report.bands import FIXED_BANDS, OTHER_BAND, OUTCOME_COLORS, TRUTH_VALUES
from psc_eval.workbench import limits
from psc_eval.workbench.examples import EXAMPLES
from psc_eval.workbench.outcomes import Outcomes
from psc_eval.workbench.transcripts import TranscriptList

_USUAL_ROLLOUTS = 16


class Offer:
    """Turns the places that the page names into the explorer's names. Any thread may use it."""

    def __init__(self, explorer: Explorer, preferred_decoders: Sequence[str]) -> None:
        self._overview = overview = explorer.overview
        self._run = secrets.token_hex(4)
        self.decoders = [decoder.name for decoder in overview.decoders]
        self.forecasts = [forecast.name for forecast in overview.forecasts]
        self.transcripts = TranscriptList(explorer)
        self.outcomes = Outcomes(overview, self.transcripts.has_labels)
        usual_names = preferred_decoders or self.decoders[:1]
        self.usual_decoders = [self.decoders.index(name) for name in usual_names]

    def checked_decoders(self, chosen: list[int] | None, otherwise: list[int]) -> list[int]:
        if chosen is None:
            return otherwise
        if any(place >= len(self.decoders) for place in chosen):
            raise PscError("There is no such decoder.")
        return sorted(set(chosen))

    def forecast_to_push(self, place: int) -> str:
        forecasts = self._overview.forecasts
        if place >= len(forecasts):
            raise PscError("There is no such forecast. Name its folder after `psc serve`.")
        if not forecasts[place].can_push:
            raise PscError(f"The stream cannot be pushed along {forecasts[place].name} here.")
        return forecasts[place].name

    def view(self) -> dict[str, Any]:
        overview = self._overview
        return {
            "run": self._run,
            "model": overview.model,
            "unit": overview.noun,
            "hint": self._hint(),
            "notes": overview.notes,
            "examples": self._examples(),
            "decoders": self._decoders(),
            "forecasts": self._forecasts(),
            "outcomes": self.outcomes.view(),
            "transcripts": len(self.transcripts),
            "bands": _bands(),
            "defaults": {
                "temperature": overview.sampling["temperature"],
                "max_new_tokens": min(overview.max_new_tokens, limits.NEW_TOKENS),
                "rollouts": _USUAL_ROLLOUTS,
            },
            "limits": {
                "messages": limits.MESSAGES,
                "characters": limits.CHARACTERS,
                "max_new_tokens": limits.NEW_TOKENS,
                "rollouts": limits.ROLLOUTS,
                "strength": limits.STRENGTH,
                "branches": limits.BRANCHES,
            },
        }

    def _hint(self) -> str:
        start = "Open a transcript" if len(self.transcripts) else "Try an example"
        return (
            f"{start}, or write a prompt. Then change a {self._overview.noun} of the response, and "
            "draw rollouts to see how the futures shift."
        )

    def _examples(self) -> list[dict[str, Any]]:
        return [
            {
                "title": example.title,
                "messages": [{"role": "user", "content": example.prompt}],
                "outcome": self.outcomes.choice_of(example.outcome),
            }
            for example in EXAMPLES
        ]

    def _decoders(self) -> list[dict[str, Any]]:
        return [
            {
                "id": place,
                "name": decoder.name,
                "description": decoder.description,
                "default": place in self.usual_decoders,
                "reads_activations": "activations" in decoder.reads,
            }
            for place, decoder in enumerate(self._overview.decoders)
        ]

    def _forecasts(self) -> list[dict[str, Any]]:
        return [
            {
                "id": place,
                "name": forecast.name,
                "gives": forecast.gives,
                "kind": _kind_of_forecast(len(forecast.classes)),
                "threshold": forecast.threshold,
                "pushable": forecast.can_push,
            }
            for place, forecast in enumerate(self._overview.forecasts)
        ]


def _kind_of_forecast(classes: int) -> str:
    if classes == 0:
        return "number"
    return "probability" if classes == 2 else "classes"


def _bands() -> dict[str, Any]:
    """Return the report's palette."""
    fixed = {
        name: {"color": band.color, "hatched": band.hatched} for name, band in FIXED_BANDS.items()
    }
    pairs = [[names["true"], names["false"]] for names in TRUTH_VALUES.values()]
    return {"colors": OUTCOME_COLORS, "other": OTHER_BAND.color, "fixed": fixed, "pairs": pairs}
