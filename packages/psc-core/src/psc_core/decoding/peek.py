"""Watches a model write: at each boundary a guess, and then the unit itself."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from psc_core.base.errors import PscError
from psc_core.base.notebook import Displayed
from psc_core.base.terminal import note
from psc_core.contracts.batch import Context
from psc_core.contracts.decoder import Skip, Subject
from psc_core.contracts.language_defaults import NoDefaultError, options_for_language
from psc_core.contracts.scorer import Scorer
from psc_core.decoding.guesses import build_decoder, decoder_recipe, guess_live
from psc_core.decoding.opening import read_prompt, tokenize_opening
from psc_core.decoding.response import Response
from psc_core.decoding.settings import Peek
from psc_core.io.digests import derive_seed
from psc_core.model.boundaries import Boundary
from psc_core.model.generator import Generation
from psc_core.model.loading import load_model
from psc_core.model.request import Floats
from psc_core.model.sampling import Sampling
from psc_core.model.spec import ModelSpec
from psc_core.registry.recipes import Recipe
from psc_core.store.forecast import Forecast, Value, load_forecast
from psc_core.text.languages import language_of


class Glimpse(Displayed):
    """One boundary of a response, with the guess and the forecast that were made there.

    The model does not write the unit until it is asked for, so a monitor can read `guess` or
    `forecast` and leave the loop. Only its first token has been drawn, which shows where it begins.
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
                facts["similarity"] = f"{similarity:z.2f}"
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
    document, begun = read_prompt(stage.prompt, stage.response or "", stage.tools)
    division = stage.division
    if forecast:
        spec = spec.with_template(forecast.header.model.chat_template)
        division = replace(division, markers=stage.markers or forecast.header.division.markers)
    model = load_model(spec)
    if forecast:
        forecast.require_use(model.info, division, stage.stop_above)
    opening = tokenize_opening(model, stage.prompted(document), begun, division.markers)
    scorer = None
    if recipe and stage.scorer and stage.scorer != "none":
        scorer = _build_scorer(stage.scorer, document.prompt, spec.device)
    subject = Subject(model.info, model.sites, spec, division=stage.division)
    decoder = build_decoder(recipe, subject) if recipe else None
    if decoder and "reference" in decoder.reads:
        raise PscError(f"{stage.decoder} reads the reference, which has not been written yet.")

    response = Response(model.cursor(), division, opening.prompt, opening.begun)
    writer = _Writer(response, stage)
    previous = document.prompt
    position = -1
    has_yielded = False
    while boundary := writer.boundary_after(position):
        position = boundary.position
        is_shown = stage.section in (boundary.section, "all")
        if not is_shown and stage.section == "reasoning":
            break  # The answer has begun.
        value = flagged = None
        if forecast and (is_shown or _follows_hidden_units(stage, forecast)):
            value = response.forecasts(forecast, position).get(position)
            flagged = None if value is None else forecast.is_alarm(value)
        stopped = _is_above(value, stage.stop_above) or bool(stage.stop_on_alarm and flagged)
        if not is_shown and not stopped:
            continue
        guess = ""
        if decoder:
            seen_text = (response.divided().text or "")[: boundary.seen]
            context = Context(response.tokens[: position + 1], document.prompt, previous, seen_text)
            seed = derive_seed(stage.seed, position + 1, "guess")
            read = partial(_streams_at, response, position, subject.sites)
            decoded = guess_live(decoder, context, seed, read)
            guess = "" if isinstance(decoded, Skip) else decoded
        write = partial(writer.unit_after, position)
        glimpse = Glimpse(guess, write, scorer, boundary.section, value, stopped, flagged)
        has_yielded = True
        yield glimpse
        if stopped:
            return
        previous = glimpse.paragraph
    if not has_yielded:
        note(f"The response has no {stage.section}. Try --section all, or more --max-new-tokens.")


class _Writer:
    """Has the model write as little of a response as it can, in whichever section."""

    def __init__(self, response: Response, stage: Peek) -> None:
        self._response = response
        self._sampling = Sampling(
            max_new_tokens=stage.max_new_tokens, temperature=stage.temperature
        )
        self._seed = stage.seed
        self._end = len(response.tokens) + min(stage.max_new_tokens, response.room)
        response.is_growing = True

    def boundary_after(self, position: int) -> Boundary | None:
        """The first boundary after a position, or None if the response has no more."""
        response = self._response
        while True:
            later = [place for place in response.boundaries("all") if place.position > position]
            if later or not response.is_growing:
                return later[0] if later else None
            response.advance(self._sampling, self._seed, self._end - len(response.tokens))
            response.is_growing = not response.finished and len(response.tokens) < self._end

    def unit_after(self, position: int) -> Generation:
        """The unit after a boundary, which is written until the next one begins."""
        following = self.boundary_after(position)
        divided = self._response.divided("all")
        last = [place for place in divided.begun_units if place.position <= position]
        if not last:
            return Generation("", [], self._response.finished)
        # If later text has removed this boundary, the unit before it has grown.
        text = divided.text or ""
        start = text.find(last[-1].reference, last[-1].seen)
        unit = text[max(start, divided.token_ends[position]) : start + len(last[-1].reference)]
        if last[-1].position < position:
            unit = unit.lstrip()
        is_cut = following is None and last[-1] == divided.cut_unit
        return Generation(unit, [], finished=not is_cut)


def _streams_at(
    response: Response, position: int, all_sites: Sequence[str], sites: Sequence[str] | None
) -> Floats:
    return response.streams([position], sites or all_sites)


def _require_way_to_stop(stage: Peek, forecast: Forecast | None) -> None:
    if forecast is None and stage.stop_above is not None:
        raise PscError("--stop-above needs a --forecast to compare with.")
    if stage.stop_on_alarm:
        if forecast is None:
            raise PscError("--stop-on-alarm needs a --forecast, whose threshold it stops at.")
        forecast.require_threshold()


def _follows_hidden_units(stage: Peek, forecast: Forecast) -> bool:
    """Whether the forecast may also stop the response in a section that is not shown."""
    return forecast.header.pooling.name != "last" or stage.stop_on_alarm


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
