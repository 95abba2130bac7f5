"""Runs the studied model for the two opponents that read what it puts out, as far as it can."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from psc_core import LanguageModel, PscError, Store, Subject, internal, kit
from psc_maps.forecasts.futures.distributions import read_boundaries
from psc_maps.forecasts.futures.entropy import read_entropies
from psc_maps.forecasts.futures.features import entropy_features, forced_features
from psc_maps.forecasts.futures.forcing import force_answers
from psc_maps.forecasts.question import Question
from psc_maps.forecasts.settings import DEFAULT_CUE, FitForecast
from psc_maps.outcomes.named import find_outcome
from psc_maps.readers.roles import Signal


@dataclass(kw_only=True)
class ModelOutputs:
    """The features of `forced` and `entropy`, by the ids of the resampled examples."""

    forced: pd.DataFrame | None = None
    entropy: pd.DataFrame | None = None
    is_forceable: bool = False
    """Whether a forced answer has an outcome of the kind that is forecast."""
    is_graded: bool = False
    """Whether that outcome is told by the gold answer, which no other reader is given."""
    missing: list[str] = field(default_factory=list)
    """The opponents that were wanted, and could not be had."""
    remarks: list[str] = field(default_factory=list)

    def signals(self, question: Question) -> list[Signal]:
        """Return the opponents that there are, at the question's examples."""
        examples = question.store.rows(["example"])["example"].take(question.indices).to_pylist()
        signals = []
        if self.forced is not None:
            description = "the answer that the model gives when it is made to stop"
            if self.is_graded:
                description += ", graded against the gold answer"
            features = self.forced.loc[examples].to_numpy()
            signals.append(Signal("forced", "forced answer", description, features))
        if self.entropy is not None:
            description = "the entropy of the next token, here and at earlier boundaries"
            features = self.entropy.loc[examples].to_numpy()
            signals.append(Signal("entropy", "entropy", description, features))
        return signals

    def leave_out(self, roles: list[str], reason: str) -> None:
        self.missing += roles
        names = " and ".join(f"`{role}`" for role in roles)
        remark = f"The forecast is not compared with {names}. {' '.join(reason.splitlines())}"
        kit.note(remark)
        self.remarks.append(remark)


def read_model_outputs(settings: FitForecast, question: Question) -> ModelOutputs:
    """Read the entropies and force the answers. What the model cannot give is left out."""
    outputs = _outputs_wanted(settings)
    roles = ["forced", "entropy"] if outputs.is_forceable else ["entropy"]
    if settings.no_weights:
        outputs.leave_out(roles, "--no-weights keeps the model from being loaded.")
        return outputs
    try:
        model = _loaded_model(settings, question.store)
    except PscError as error:
        outputs.leave_out(roles, f"The model cannot be had. {error}")
        return outputs

    without_logits = _why_no_logits(model)
    if without_logits:
        outputs.leave_out(["entropy"], without_logits)
    else:
        documents = set(read_boundaries(settings.futures_folder)["document"])
        outputs.entropy = entropy_features(read_entropies(question.store, documents, model))
    if outputs.is_forceable:
        force_answers(settings, question.store, model, has_logits=not without_logits)
        outputs.forced = _read_forced(settings, question, outputs.is_graded)
    return outputs


def has_new_signal(settings: FitForecast, store: Store, earlier: kit.Provenance) -> bool:
    """Return whether an earlier fit had to do without what the model can give now."""
    missing = earlier.settings["missing_opponents"]
    if settings.no_weights or "entropy" not in missing:
        return False
    try:
        model = _loaded_model(settings, store)
    except PscError:
        return False
    return "forced" in missing or not _why_no_logits(model)


def _outputs_wanted(settings: FitForecast) -> ModelOutputs:
    """Decide on forcing. A plugin's outcome of a whole response needs a cue that suits it."""
    outcome = find_outcome(settings.target_name)
    if outcome is None or outcome.scope != "response":
        return ModelOutputs()
    is_of_answer = outcome.is_graded or outcome.name == "answer"
    is_forceable = is_of_answer or settings.cue != DEFAULT_CUE
    return ModelOutputs(is_forceable=is_forceable, is_graded=outcome.is_graded)


def _loaded_model(settings: FitForecast, store: Store) -> LanguageModel:
    model = Subject.of(store, settings.model).model
    model.streams([model.carrier()], [[-1]], ["embed"])  # Weights load on first use.
    return model


def _why_no_logits(model: LanguageModel) -> str | None:
    try:
        model.unembed(np.ones((1, model.info.d_model), np.float32))
    except PscError as error:
        return str(error)
    return None


def _read_forced(settings: FitForecast, question: Question, is_graded: bool) -> pd.DataFrame:
    columns = ["example", "document", "text", "outcome", "confidence"]
    forced = internal.read_parquet(settings.forced_file, columns).to_pandas().set_index("example")
    answers = forced["outcome"].fillna("")
    if is_graded:  # All wrong answers have the same outcome.
        answers = forced["text"].map(lambda text: text.rpartition(settings.cue)[2].strip(" .$\n"))
    assert question.distributions is not None
    return forced_features(forced, question.distributions.classes.members, answers)
