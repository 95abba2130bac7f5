"""A model with the decoders and forecasts that go with it, checked against each other."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from psc_core.base.errors import PscError, unknown
from psc_core.base.options import as_tuple
from psc_core.contracts.decoder import Decoder, Subject
from psc_core.contracts.learnt_prompts import collecting_learnt_prompts
from psc_core.decoding.guesses import build_decoder, decoder_recipe
from psc_core.decoding.roles import describe_decoder
from psc_core.exploring.branch import Push
from psc_core.exploring.folders import Found
from psc_core.io.digests import digest
from psc_core.model.carriers import following
from psc_core.model.cursor import Cursor
from psc_core.model.loading import load_model, load_recorded_model
from psc_core.model.protocol import LanguageModel
from psc_core.model.request import Transplant
from psc_core.model.sampling import Sampling
from psc_core.model.spec import ModelSpec
from psc_core.registry.recipes import Recipe
from psc_core.stages.text_settings import Dividing
from psc_core.text.division import Division

MOST_STRENGTH = 100
_USUAL_DECODER = "continuation"
DecoderOptions = Mapping[str, Mapping[str, Any]]
"""By a name of one's own, each decoder's options, and under `decoder` the name that it has."""


@dataclass(frozen=True)
class LoadedDecoder:
    decoder: Decoder
    description: str
    trained_on: Collection[str]


class Setup:
    """Making one loads no weights. `cursor` and `decoders` do, when they are first asked for.

    `decoders` come beside those that were found. One of those that cannot be used is left out.
    """

    def __init__(
        self,
        found: Found,
        model: str | ModelSpec | None,
        decoders: Iterable[str] | DecoderOptions | None,
        division: Division,
        sampling: Sampling,
    ) -> None:
        self.division = division
        self.sampling = sampling
        self.forecasts = found.forecasts
        self.stores = found.stores
        self.notes = list(found.notes)
        self._spec, self.model = _open_model(found, model)
        for forecast in self.forecasts.values():
            section = forecast.header.division.section
            read_at = replace(division, section=section) if division.section == "all" else division
            forecast.require_use(self.model.info, read_at, stop_above=None)

        if decoders is None:
            decoders = [] if found.decoders else [_USUAL_DECODER]
        if not isinstance(decoders, Mapping):
            decoders = {name: {} for name in as_tuple(decoders)}
        self._asked_for = set(decoders)
        self.recipes: dict[str, Recipe] = {}
        for name, options in {**found.decoders, **decoders}.items():
            options = dict(options)
            try:
                self.recipes[name] = decoder_recipe(options.pop("decoder", name), options)
            except PscError as error:
                self._leave_out(name, error)
        self.pushed_streams: dict[str, Transplant] = {}
        """By a hash of the text and the pushes that gave it. Reading one again would void the
        cursor's keys and values from there on."""

    def _leave_out(self, name: str, error: PscError) -> None:
        if name in self._asked_for:
            raise error
        self.notes.append(f"The decoder {name} is left out. {error}")

    @cached_property
    def cursor(self) -> Cursor:
        return self.model.cursor()

    @cached_property
    def subject(self) -> Subject:
        model = self.model
        subject = Subject(model.info, model.sites, self._spec, division=self.division)
        if self.stores and not self._asked_for:  # A decoder may read all the sites of its store.
            subject = replace(Subject.of(self.stores[0], self._spec), division=self.division)
        # `load_model` keeps only its latest model, so the subject might load a second copy.
        vars(subject)["model"] = following(model, self.division)
        return subject

    @cached_property
    def decoders(self) -> dict[str, LoadedDecoder]:
        """Those that read the activations come first."""
        loaded = {}
        for name, recipe in self.recipes.items():
            try:
                loaded[name] = self._load(name, recipe)
            except PscError as error:
                self._leave_out(name, error)
        names = sorted(loaded, key=lambda name: "activations" not in loaded[name].decoder.reads)
        return {name: loaded[name] for name in names}

    def _load(self, name: str, recipe: Recipe) -> LoadedDecoder:
        with collecting_learnt_prompts() as prompts_of_maps:
            decoder = build_decoder(recipe, self.subject)
        if "reference" in decoder.reads:
            raise PscError(f"{name} reads the reference, which has not been written yet.")
        method = describe_decoder(decoder, recipe, shuffle=None, random_control=False)
        return LoadedDecoder(decoder, method.description, prompts_of_maps.union(decoder.trained_on))

    def require_push(self, push: Push | None) -> None:
        """Refuse a push that cannot be made."""
        if push is None:
            return
        forecasts = self.forecasts
        if push.forecast not in forecasts:
            raise unknown("forecast", push.forecast, forecasts)
        if forecasts[push.forecast].header.is_multiclass:
            raise PscError(
                f"The forecast {push.forecast} has several classes, and so no one direction. Make "
                "it again with --positive CLASS."
            )
        if not abs(push.strength) <= MOST_STRENGTH:
            raise PscError(f"A push has a strength from -{MOST_STRENGTH} to {MOST_STRENGTH}.")

    def decoder_digests(self) -> dict[str, str]:
        return {name: digest(recipe.settings) for name, recipe in self.recipes.items()}

    def forecast_digests(self) -> dict[str, str]:
        digests = {}
        for name, forecast in self.forecasts.items():
            header = forecast.header.model_dump(mode="json", exclude={"packages"})
            digests[name] = digest(header, forecast.weights.tolist(), forecast.bias.tolist())
        return digests


def _open_model(found: Found, model: str | ModelSpec | None) -> tuple[ModelSpec, LanguageModel]:
    if not found.sources:
        spec = ModelSpec.of(model)
        if not spec.name:
            raise PscError("Name a model, or the folder of a study or a forecast.")
        return spec, load_model(spec)
    first = found.sources[0]
    for source in found.sources[1:]:
        try:
            first.model.require_same(source.model, str(first.path), str(source.path))
        except PscError as error:
            raise PscError(f"{error}\nName only the folders of one model.") from None
    spec = ModelSpec.of(model, first.model.name).with_template(first.model.chat_template)
    return spec, load_recorded_model(first.model, spec, str(first.path))


def division_for(
    found: Found, unit: str | None, section: str | None, markers: str | None
) -> Division:
    """The division that was asked for, where it was, and else that of what was found."""
    reason = f"The unit {unit} was asked for"
    if unit is None and found.sources:
        unit = found.sources[0].unit
        reason = f"{found.sources[0].path} is of the unit {unit}"
    for source in found.sources:
        if source.unit != unit:
            raise PscError(
                f"{reason}, but {source.path} is of the unit {source.unit}. What was fitted at one "
                "unit's boundaries says nothing at another's, so name only what has one unit."
            )
    of_stores = [store.division for store in found.stores]
    of_forecasts = [forecast.header.division for forecast in found.forecasts.values()]
    all_markers = {division.markers for division in [*of_stores, *of_forecasts]} | {markers}
    all_markers.discard(None)
    if len(all_markers) > 1:
        spellings = " and ".join(sorted(map(str, all_markers)))
        raise PscError(f"The markers {spellings} are mixed. Name only what has one pair.")
    if section is None:
        sections = {division.section for division in of_stores or of_forecasts} or {"answer"}
        sections |= {division.section for division in of_forecasts} - {"all"}
        section = sections.pop() if len(sections) == 1 else "all"
    if section not in ("answer", "reasoning", "all"):
        raise PscError(f"The section is answer, reasoning or all, and not {section!r}.")
    markers = next(iter(all_markers), None)
    return Dividing(unit=unit or "paragraph", section=section, markers=markers).division
