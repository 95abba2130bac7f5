"""The ways in which servers and logs say that a response was cut off."""

import re
from collections.abc import Mapping
from typing import Any

_FIELD_NAMES = (
    "finish_reason",
    "native_finish_reason",
    "stop_reason",
    "done_reason",
    "incomplete_details",
)
FINISH_FIELDS = frozenset(
    name.replace("_", joint) for name in _FIELD_NAMES for joint in ("_", "", " ", "-")
)
"""The field's names in lower case, as a table has `finishReason` or `Finish Reason`."""

_LIMITS = """length max_length model_length max_tokens max_new_tokens max_output_tokens
    max_completion_tokens max_messages token_limit limit context_length context_length_exceeded
    model_context_window_exceeded reasoning_deadline_exceeded truncated error_limit"""
_FILTERS = """content_filter content_filtered guardrail_intervened refusal safety recitation
    language blocklist prohibited_content spii error_toxic"""
_INTERRUPTIONS = """abort aborted cancelled error timeout incomplete other pause_turn steered
    repetition malformed_function_call insufficient_system_resource"""
_CUT_OFF = frozenset(f"{_LIMITS} {_FILTERS} {_INTERRUPTIONS}".replace("_", "").split())
"""Any other reason is an ordinary end, since vLLM gives the stop string itself as the reason."""


def is_cut_off(fields: Mapping[str, Any]) -> bool:
    """Whether a row or a message names a reason for its end that was not the model's choice."""
    return any(
        _means_cut_off(reason) for name, reason in fields.items() if name.lower() in FINISH_FIELDS
    )


def _means_cut_off(reason: Any) -> bool:
    if isinstance(reason, dict):  # SGLang and the Responses API give an object.
        reason = reason.get("type") or reason.get("reason")
    if not isinstance(reason, str):
        return False
    name = reason.rpartition(".")[2]  # A saved enum reads `FinishReason.MAX_TOKENS`.
    return re.sub(r"[\s_-]", "", name).lower() in _CUT_OFF
