"""Opens the model of a forecast, and refuses transcripts that another has read."""

from pathlib import Path

from psc_core import LanguageModel, ModelInfo, ModelSpec, PscError, internal


def model_of_forecast(fitted: ModelInfo, given: ModelSpec | str | None) -> LanguageModel:
    """Open a forecast's model with its template, without loading the weights."""
    spec = ModelSpec.of(given, fitted.name).with_template(fitted.chat_template)
    if spec.name == fitted.name and Path(spec.name).is_absolute() and not Path(spec.name).exists():
        raise PscError(
            f"The forecast's model was in {fitted.name}, which does not exist. Say where it is, "
            "with --model."
        )
    model = internal.load_recorded_model(fitted, spec, "The forecast")
    require_same_model(fitted, model.info, "--model")
    return model


def require_same_model(fitted: ModelInfo, other: ModelInfo, whose: str) -> None:
    """Refuse other weights, and the same weights in a folder whose template has been changed."""
    fitted.require_same(other, "The forecast", whose)
    if fitted.files and other.files and fitted.files != other.files:
        raise PscError(
            f"{other.name} has the forecast's weights, but another chat template, tokeniser or "
            "configuration than the forecast was made with.\n"
            "Use the model's files as they were, or make the forecast again."
        )
