"""`psc scan` as a scorer of Inspect, which knows it as `psc_maps/scan`.

Inspect imports this module whenever it starts, so all that is heavy is imported when it is used.
"""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio.to_thread
from inspect_ai.log import transcript
from inspect_ai.model import get_model
from inspect_ai.scorer import (
    Metric,
    SampleScore,
    Score,
    Scorer,
    Target,
    Value,
    mean,
    metric,
    scorer,
    stderr,
)
from inspect_ai.solver import TaskState

from psc_core import ModelSpec, PscError, internal

if TYPE_CHECKING:
    from psc_maps.scans.single import TranscriptScore


@metric(scores="unreduced")
def alarms() -> Metric:
    """The share of transcripts that were `flagged`, and how many were only `partly_read`.

    Each epoch counts as a transcript. A forecast without a threshold has no such share.
    """

    def compute(scores: list[SampleScore]) -> Value:
        facts = [sample.score.metadata or {} for sample in scores]
        judged = [fact for fact in facts if fact.get("threshold") is not None]
        flagged = sum(bool(fact["flagged"]) for fact in judged)
        return {
            "flagged": flagged / len(judged) if judged else None,
            "partly_read": sum(bool(fact.get("unread")) for fact in facts),
        }

    return compute


@scorer(metrics=[mean(), stderr(), alarms()])
def scan(
    forecast: str | Path,
    *,
    model: str | None = None,
    device: str = "auto",
    dtype: str = "auto",
    system: str | None = None,
    template_options: dict[str, Any] | None = None,
) -> Scorer:
    """Score each transcript by the highest value of a saved forecast at any of its boundaries.

    Args:
        forecast: The folder that `psc forecast` wrote.
        model: Where the forecast's model is, if it has moved.
        device: Where that model runs.
        dtype: The precision that it runs in.
        system: A system message for the transcripts that have none.
        template_options: Variables of the chat template, such as `enable_thinking`.
    """
    from psc_maps.scans.single import open_scanner

    scanner = open_scanner(forecast, ModelSpec(name=model or "", device=device, dtype=dtype))
    prompting = internal.Prompting(system=system, template_options=template_options)

    async def score(state: TaskState, target: Target) -> Score:
        events = transcript().events
        try:
            row = internal.inspect_row(state.messages, events, state.output, str(state.model))
            if not internal.has_response(row):
                return _as_score(scanner.unreadable("The model wrote nothing."))
            documents = internal.documents_of_row(row | {"id": str(state.sample_id)})
        except PscError as error:  # One odd sample, as with an image, should not end a whole run.
            return _as_score(scanner.unreadable(str(error)))
        options = _options_of_model(row["model"])
        documents = [prompting.prompted(turn.prompted(None, options)) for turn in documents]
        return _as_score(await anyio.to_thread.run_sync(scanner.score, documents, row["model"]))

    return score


def _options_of_model(writer: str) -> dict[str, Any]:
    """Return the template's variables among the arguments of the model that is evaluated."""
    evaluated = get_model()
    thinking = evaluated.model_args.get("enable_thinking")
    if thinking is None or str(evaluated) != writer:
        return {}
    return {"enable_thinking": thinking}


def _as_score(result: "TranscriptScore") -> Score:
    metadata = asdict(result)
    if result.boundary is None:
        return Score.unscored(explanation=result.explanation(), metadata=metadata)
    value = result.boundary.forecast
    return Score(value=value, explanation=result.explanation(), metadata=metadata)
