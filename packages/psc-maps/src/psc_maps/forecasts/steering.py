"""Whether the model uses a forecast's direction: push the stream along it, and see what changes."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from psc_core import (
    Document,
    Example,
    Forecast,
    Generation,
    LanguageModel,
    PscError,
    Request,
    Sampling,
    Store,
    Subject,
    Transplant,
    kit,
)
from psc_maps.forecasts.built_in import NAMES, BuiltIn, Future, answer_text, built_in
from psc_maps.forecasts.labels import LabelTable
from psc_maps.forecasts.settings import FitForecast, Steering

_PART = 32
_SCHEMA = pa.schema(
    dict.fromkeys(("target", "outcome", "example", "group", "direction", "text"), pa.string())
    | {"forecast": pa.float64(), "value": pa.float64(), "finished": pa.bool_()}
)


def _outcome(stage: FitForecast) -> tuple[str, BuiltIn]:
    asked = stage.steering and stage.steering.outcome
    name = asked or (stage.target if built_in(stage.target) else "remaining")
    if not (found := built_in(name)):
        raise kit.unknown("built-in target", name, NAMES)
    if name == "kind" and not (stage.target == name and stage.positive):
        raise PscError("To steer the kind of a unit, forecast one: --target kind --positive CLASS.")
    return name, found


def check(stage: FitForecast) -> None:
    if stage.steering and stage.steering.examples:
        _outcome(stage)


def status(stage: FitForecast, forecast: Forecast) -> str:
    output = _output(stage, forecast)
    return "its steering is not finished" * bool(output and not output.whole)


def steer(stage: FitForecast, forecast: Forecast) -> None:
    if (output := _output(stage, forecast)) and not output.whole and stage.steering:
        rows = _chosen(stage, stage.steering.examples)
        work = _Steer(stage, stage.steering, forecast)
        kit.run_parts("steering", work, iter(rows), len(rows), output, kit.ALONE)


def _output(stage: FitForecast, forecast: Forecast) -> kit.TableOutput | None:
    """None if no steering is asked for. That of an earlier command then stays in the report."""
    path, settings, identity = (
        stage.tables()[2],
        stage.steering,
        kit.digest(forecast.header.settings),
    )
    if not (settings and settings.examples):
        if (earlier := kit.earlier_provenance(path)) and earlier.settings["forecast"] != identity:
            raise PscError(f"{path} is of another forecast. Delete it.")
        return None
    if forecast.header.classes[2:]:
        raise PscError("Several classes have no one direction to --steer. Add --positive CLASS.")
    store = Store(stage.store)
    recorded = vars(settings) | {"outcome": _outcome(stage)[0], "seed": stage.seed}
    recorded |= {"store": store.origin, "forecast": identity, "site": forecast.header.site}
    recorded["dtype"] = Subject.of(store, stage.model).model.info.dtype
    return kit.TableOutput(
        path, _SCHEMA, kit.Provenance(format="steering", settings=recorded), _PART
    )


@dataclass(frozen=True)
class _Chosen:
    """An example to steer at."""

    example: Example
    first: Example
    """The first example of its document, where the response starts."""


def _chosen(stage: FitForecast, count: int) -> list[_Chosen]:
    """Test examples in the order of a hash, with one of each group before a second of any."""
    table = kit.read_parquet(stage.tables()[0], ["example", "group"]).to_pydict()
    groups, turns = dict(zip(table["example"], table["group"], strict=True)), Counter[str]()
    ranks = {}
    for example in sorted(groups, key=lambda one: kit.digest(stage.seed, one)):
        ranks[example] = turns[groups[example]]
        turns[groups[example]] += 1
    chosen, store, rows = set(sorted(ranks, key=ranks.__getitem__)[:count]), Store(stage.store), []
    labels = LabelTable(Path(stage.labels), store) if stage.labels else None
    for shard in store.shards:
        for row in store.examples(shard):
            if row.paragraph == 0:
                first = row
            if row.id in chosen:
                added_labels = labels.of(row) if labels else {}
                rows.append(_Chosen(replace(row, labels={**row.labels, **added_labels}), first))
    return rows


@dataclass(frozen=True)
class _Steer:
    stage: FitForecast
    settings: Steering
    forecast: Forecast

    def pushes(self) -> dict[str, np.ndarray]:
        """All of one size, but for `none`. `up` raises the forecast."""
        weights, generator = self.forecast.weights[:, 0], np.random.default_rng(self.stage.seed)
        directions, pushes = {"": weights}, {"none": 0 * weights}
        for number in range(self.settings.random_directions):
            directions[f"random-{number + 1} "] = generator.standard_normal(len(weights))
        size = self.settings.strength * self.forecast.header.spread
        for name, direction in directions.items():
            push = size * direction / (np.linalg.norm(direction) or 1)
            pushes |= {f"{name}up": push, f"{name}down": -push}
        return pushes

    def __call__(self, chosen: Sequence[_Chosen]) -> list[kit.Row]:
        rows = [item.example for item in chosen]
        firsts = {item.example.id: item.first for item in chosen}
        store, sites = Store(self.stage.store), [self.forecast.header.site]
        model, (name, outcome) = Subject.of(store, self.stage.model).model, _outcome(self.stage)
        streams = store.activations_of(rows, sites)
        cases = [
            (row, direction, (stream + push).astype(np.float32))
            for row, stream in zip(rows, streams, strict=True)
            for direction, push in self.pushes().items()
        ]
        # Every direction gets the same random numbers, so that the comparison is paired.
        requests = [
            Request(
                row.seen_tokens,
                kit.derive_seed(self.stage.seed, row.id),
                [Transplant(stream, sites=sites)],
            )
            for row, _, stream in cases
        ]
        sampling = Sampling(
            max_new_tokens=self.settings.max_new_tokens,
            temperature=self.settings.temperature,
            one_paragraph=name == "kind",
        )
        found = []
        for (row, direction, stream), written in zip(
            cases, model.generate(requests, sampling), strict=True
        ):
            value, _ = outcome.measure(self._future(model, store, row, firsts[row.id], written))
            found.append(
                {"target": self.stage.target, "outcome": name, "direction": direction}
                | {"example": row.id, "group": row.group, "text": written.text}
                | {"forecast": self.forecast.read(stream)[0], "finished": written.finished}
                | {
                    "value": _as_number(
                        value, self.stage.positive if name == self.stage.target else None
                    )
                }
            )
        return found

    def _future(
        self, model: LanguageModel, store: Store, row: Example, first: Example, written: Generation
    ) -> Future:
        """A text that was cut off counts as it stands, since leaving it out would bias a length."""
        division = store.division
        decoded = kit.TokenText(model.detokenize, written.tokens)
        text, ends = decoded.text, decoded.ends
        own = model.render(Document(prompt=row.prompt), division.markers).markers
        markers = own or division.markers_or(kit.Markers())
        draft = kit.Draft(
            markers.open * (row.section == "reasoning"),
            replace(division, section="all"),
            markers,
        )
        pieces = list(
            takewhile(lambda one: one.section == row.section, draft.pieces(text, ends, True))
        )
        before = row.text[first.seen : row.seen]
        response = before + text
        in_reasoning = first.section == "reasoning"
        sections = kit.find_sections(response, 0, markers, opened=in_reasoning)
        return Future(
            text=response,
            seen=len(before),
            unit=text[pieces[0].start : pieces[0].end] if pieces else "",
            index=row.paragraph,
            last=len(pieces) < 2,
            section_tokens=bisect_left(ends, pieces[-1].end) + 1 if pieces else 0,
            tokens=len(ends),
            closed=True,
            finished=True,
            answer=answer_text(response, sections) or "",
            labels=row.labels,
        )


def _as_number(value: Any, positive: str | None) -> float | None:
    if value is None:
        return None
    if positive is None:
        return float(value)
    return float(kit.label_key(value) == kit.label_key(positive))
