"""Watches a model write: at each boundary a guess, and then the unit itself."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from psc_core.base.errors import PscError
from psc_core.base.notebook import Displayed
from psc_core.base.terminal import note
from psc_core.contracts.batch import Context
from psc_core.contracts.decoder import Decoder, Skip, Subject
from psc_core.contracts.language_defaults import NoDefaultError, options_for_language
from psc_core.contracts.scorer import Scorer
from psc_core.corpus.document import Document
from psc_core.decoding.guesses import build_decoder, decoder_recipe, guess_live
from psc_core.decoding.response import Response
from psc_core.decoding.settings import Peek
from psc_core.io.digests import derive_seed
from psc_core.model.generator import Generation
from psc_core.model.loading import load_model
from psc_core.model.request import Floats
from psc_core.model.sampling import Sampling
from psc_core.model.sites import site_index
from psc_core.model.spec import ModelSpec
from psc_core.model.tracer import Tracer
from psc_core.registry.recipes import Recipe
from psc_core.store.forecast import Follower, Forecast, Value, load_forecast
from psc_core.text.division import Division
from psc_core.text.languages import language_of


class Glimpse(Displayed):
    """One boundary of a response, with the guess and the forecast that were made there.

    The model does not write the unit until it is asked for, so a monitor can read `guess` or
    `forecast` and leave the loop. Where only a unit's first token shows that it has begun, as with
    sentences and reasoning, that token has been drawn, and no more.
    """

    def __init__(
        self,
        guess: str,
        write: Callable[[], Generation],
        scorer: Scorer | None,
        section: str,
        forecast: Value | None,
        stopped: bool,
        flagged: bool | None = None,
    ) -> None:
        self.guess = guess
        self.section = section
        self.forecast = forecast
        """A number, a probability, or a probability for each class. None without a forecast."""
        self.flagged = flagged
        """Whether the forecast is above its threshold. None if it has no threshold."""
        self.stopped = stopped
        """Whether `stop_above` or `stop_on_alarm` keeps this unit from being written."""
        self._write = write
        self._scorer = scorer
        self._unit = Generation("", [], finished=True) if stopped else None

    def facts(self) -> dict[str, str]:
        """What is known so far. Showing a glimpse does not make the model write."""
        facts = {"section": self.section, "guess": self.guess}
        if self.forecast is not None:
            facts["forecast"] = _format_forecast(self.forecast)
        if self.flagged:
            facts["forecast"] += " (above the threshold)"
        if self.stopped:
            facts["wrote"] = "(stopped)"
        elif self._unit is None:
            facts["wrote"] = "(not written yet)"
        else:
            facts["wrote"] = self.paragraph or "(the response ended)"
            similarity = self.similarity
            if similarity is not None:
                facts["similarity"] = f"{similarity:.2f}"
        return facts

    def _written(self) -> Generation:
        if self._unit is None:
            self._unit = self._write()
        return self._unit

    @property
    def paragraph(self) -> str:
        """The unit that the model really writes next. Empty if it ends its response instead."""
        return self._written().text

    @property
    def cut(self) -> bool:
        """Whether the token limit came before the unit's end."""
        return not self._written().finished

    @property
    def similarity(self) -> float | None:
        """The scorer's first metric, for the guess against the unit as far as it was written."""
        if self._scorer is None or not self.paragraph:
            return None
        [score] = self._scorer.score([self.guess], [self.paragraph])
        return next(iter(score.values.values()))


def _format_forecast(value: Value) -> str:
    if isinstance(value, dict):
        return ", ".join(f"{name} {probability:.3g}" for name, probability in value.items())
    return f"{value:.3g}"


def glimpses(stage: Peek) -> Iterator[Glimpse]:
    """Have the model answer the prompt, and yield a glimpse at each boundary of its response."""
    spec = ModelSpec.of(stage.model)
    recipe = None if stage.decoder == "none" else decoder_recipe(stage.decoder, stage.options)
    forecast = load_forecast(stage.forecast) if stage.forecast else None
    _require_way_to_stop(stage, forecast)
    if forecast:
        spec = spec.with_template(forecast.header.model.chat_template)
    model = load_model(spec)
    if forecast:
        forecast.require_use(model.info, stage.division, stage.stop_above)
    scorer = None
    if recipe and stage.scorer and stage.scorer != "none":
        scorer = _build_scorer(stage.scorer, stage.prompt, spec.device)
    subject = Subject(model.info, model.sites, spec, division=stage.division)
    decoder = build_decoder(recipe, subject) if recipe else None
    if decoder and "reference" in decoder.reads:
        raise PscError(f"{stage.decoder} reads the reference, which has not been written yet.")
    sites = _sites_read(decoder, forecast, subject)

    document = stage.prompted(Document(prompt=stage.prompt))
    sampling = Sampling(max_new_tokens=stage.max_new_tokens, temperature=stage.temperature)
    response = Response(model, document, _division_followed(stage, forecast), sampling, stage.seed)
    follower = Follower(forecast) if forecast else None
    previous = stage.prompt
    has_yielded = False
    for boundary in iter(response.next_boundary, None):
        streams = _BoundaryStreams(model, boundary.tokens, sites)
        value = flagged = None
        if forecast and follower:
            [value] = follower.extend(streams.at([forecast.header.site])[:, 0])
            flagged = forecast.is_alarm(value)
        stopped = _is_above(value, stage.stop_above) or bool(stage.stop_on_alarm and flagged)
        is_shown = stage.section in (boundary.section, "all")
        if not is_shown and stage.section == "reasoning":
            break  # The answer has begun.
        if not is_shown and not stopped:  # The forecast follows reasoning that is not shown.
            response.next_unit()
            continue
        guess = ""
        if decoder:
            context = Context(boundary.tokens, stage.prompt, previous, boundary.text)
            seed = derive_seed(stage.seed, len(boundary.tokens), "guess")
            decoded = guess_live(decoder, context, seed, streams.at)
            guess = "" if isinstance(decoded, Skip) else decoded
        section = boundary.section
        glimpse = Glimpse(guess, response.next_unit, scorer, section, value, stopped, flagged)
        has_yielded = True
        yield glimpse
        if stopped:
            return
        previous = glimpse.paragraph
    if not has_yielded:
        note(f"The response has no {stage.section}. Try --section all, or more --max-new-tokens.")


def _require_way_to_stop(stage: Peek, forecast: Forecast | None) -> None:
    if forecast is None and stage.stop_above is not None:
        raise PscError("--stop-above needs a --forecast to compare with.")
    if stage.stop_on_alarm:
        if forecast is None:
            raise PscError("--stop-on-alarm needs a --forecast, whose threshold it stops at.")
        forecast.require_threshold()


def _division_followed(stage: Peek, forecast: Forecast | None) -> Division:
    """The boundaries to read. Pooling and alarms need all of the forecast's, shown or not."""
    if forecast is None:
        return stage.division
    fitted = forecast.header.division
    division = replace(stage.division, markers=stage.markers or fitted.markers)
    if forecast.header.pooling.name != "last" or stage.stop_on_alarm:
        return replace(division, section=fitted.section)
    return division


def _sites_read(decoder: Decoder | None, forecast: Forecast | None, subject: Subject) -> list[str]:
    sites = set()
    if forecast:
        sites.add(forecast.header.site)
    if decoder and "activations" in decoder.reads:
        sites.update(decoder.sites or subject.sites)
    return sorted(sites, key=site_index)


def _is_above(value: Value | None, limit: float | None) -> bool:
    return isinstance(value, float) and limit is not None and value > limit


def _build_scorer(name: str, prompt: str, device: str) -> Scorer | None:
    """The scorer for the prompt's language, since the response is not written yet."""
    language = language_of([prompt])
    try:
        options = options_for_language("scorer", name, None, language)
    except NoDefaultError:
        note(f"The prompt is not English ({language}), and {name} has no model for it.")
        return None
    if options.get("model"):
        note(f"The prompt is not English ({language}), so {name} uses {options['model']}.")
    return Recipe.of("scorer", name, options).build_on(device)


class _BoundaryStreams:
    """The stream at a text's last token, read at some sites in one pass."""

    def __init__(self, tracer: Tracer, tokens: list[int], sites: list[str]) -> None:
        self._sites = sites
        self._streams = np.empty((1, 0, 0), np.float32)
        if sites:
            self._streams = tracer.streams([tokens], [[-1]], sites)

    def at(self, sites: Sequence[str] | None) -> Floats:
        """`[1, sites, d_model]`: the stream at these sites, or else at all that were read."""
        return self._streams[:, [self._sites.index(site) for site in sites or self._sites]]
