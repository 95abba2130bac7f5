"""Asks a language model to apply the rubric, over an OpenAI-compatible API."""

import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import Field, PositiveFloat

from psc_core import PscError, Score, Scorer
from psc_core.internal import ChatApi, ChatError, without_api_key
from psc_core.kit import digest, first_line
from psc_eval.scorers.rubric import AXES, INSTRUCTIONS, SCHEMA, has_finished_thinking, read_reply

_OPENAI = "https://api.openai.com/v1"
_DEFAULT_MODEL = "gpt-6-luna"
_DEFAULT_MAX_TOKENS = 1200
_RESPONSE_FORMAT = {
    "type": "json_schema",
    "json_schema": {"name": "grades", "strict": True, "schema": SCHEMA},
}
_NOT_A_COMPLETION = (ValueError, AttributeError, LookupError, TypeError)
"""The client does not validate a reply, so these are what a body of another shape raises."""


class Judge(Scorer):
    """Grades each guess on every axis of the rubric, with one request for each guess."""

    better = {"rubric_complexity": "neither"}
    max_rollouts = 4

    def __init__(
        self,
        model: str = _DEFAULT_MODEL,
        api_base: str | None = None,
        concurrency: Annotated[int, Field(ge=1, le=1024)] = 8,
        retries: Annotated[int, Field(ge=0, le=100)] = 4,
        timeout: PositiveFloat = 120,
        max_tokens: Annotated[int, Field(ge=1, le=100_000)] = _DEFAULT_MAX_TOKENS,
        reasoning_effort: str | None = None,
    ) -> None:
        self.api_base = (api_base or os.environ.get("OPENAI_BASE_URL") or _OPENAI).rstrip("/")
        address = urlsplit(self.api_base)
        if address.username or address.query:
            raise PscError(
                "The judge's address is stored, so it may hold no secret. Use OPENAI_API_KEY."
            )
        if not reasoning_effort and model == _DEFAULT_MODEL:
            reasoning_effort = "none"  # It would otherwise spend its tokens on thinking.
        self.model = model
        self.concurrency = concurrency
        self.max_tokens = max_tokens
        self.reasoning_effort = reasoning_effort or None
        self.batch_size = 4 * concurrency
        self.settings = self._recorded_settings()
        self._api = ChatApi(model, self.api_base, retries=retries, timeout=timeout)

    def _recorded_settings(self) -> dict[str, Any]:
        """Stored judgements are found by these, so a key that is added would void paid ones."""
        settings: dict[str, Any] = {
            "model": self.model,
            "api_base": self.api_base,
            "rubric": digest(INSTRUCTIONS),
        }
        if self.max_tokens != _DEFAULT_MAX_TOKENS:
            settings["max_tokens"] = self.max_tokens
        if self.reasoning_effort:
            settings["reasoning_effort"] = self.reasoning_effort
        return settings

    def score(self, texts: Sequence[str], references: Sequence[str]) -> list[Score]:
        if self.api_base == _OPENAI and not os.environ.get("OPENAI_API_KEY"):
            raise PscError(
                "The rubric judge needs OPENAI_API_KEY, or your own server: -O rubric.api_base=URL."
            )
        with self._api.connected(), ThreadPoolExecutor(self.concurrency) as pool:
            return list(pool.map(self._judge, texts, references))

    def _judge(self, text: str, reference: str) -> Score:
        try:
            completion = self._ask(text, reference)
            choice = completion.choices[0]
            reply = choice.message.content or ""
        except ChatError as error:
            if error.status == 404:
                raise PscError(
                    f"{self.api_base} has no model {self.model}. It may have been shut down.\n"
                    "Choose one that it serves, with -O rubric.model=NAME."
                ) from error
            return _failed(str(error))
        except _NOT_A_COMPLETION as error:
            return _failed(without_api_key(f"{type(error).__name__}: {first_line(error)}"))

        if choice.finish_reason == "length" and _may_be_thinking(reply):
            grades: dict[str, int | None] = dict.fromkeys(AXES)
        else:
            grades = read_reply(reply)
        ungraded = [axis for axis, grade in grades.items() if grade is None]
        return Score(
            {f"rubric_{axis}": grade for axis, grade in grades.items()},
            error=f"no valid score for {', '.join(ungraded)}" if ungraded else None,
            reply=reply,
            input_tokens=getattr(completion.usage, "prompt_tokens", None),
            output_tokens=getattr(completion.usage, "completion_tokens", None),
        )

    def _ask(self, text: str, reference: str) -> Any:
        question = json.dumps({"REFERENCE": reference, "GUESS": text}, ensure_ascii=False)
        return self._api.complete(
            [{"role": "system", "content": INSTRUCTIONS}, {"role": "user", "content": question}],
            response_format=_RESPONSE_FORMAT,
            temperature=0,
            max_tokens=self.max_tokens,
            reasoning_effort=self.reasoning_effort,
        )


def _may_be_thinking(reply: str) -> bool:
    """A template may open the thinking itself, and then a reply that was cut shows no marker."""
    starts_as_json = reply.lstrip().startswith(("{", "`"))
    return not starts_as_json and not has_finished_thinking(reply)


def _failed(reason: str) -> Score:
    return Score({f"rubric_{axis}": None for axis in AXES}, error=reason)
