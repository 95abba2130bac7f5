"""Asks a language model to apply the rubric, over an OpenAI-compatible API."""

import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Annotated, Any
from urllib.parse import urlsplit

import openai
from pydantic import Field, PositiveFloat

from psc_core import PscError, Score, Scorer
from psc_core.kit import ChatApi, digest, first_line
from psc_eval.scorers.rubric import AXES, INSTRUCTIONS, SCHEMA, has_thought, read_reply

_OPENAI = "https://api.openai.com/v1"
_DEFAULT, _MAX_TOKENS = "gpt-6-luna", 1200


class Judge(Scorer):
    better = {"rubric_complexity": "neither"}

    def __init__(
        self,
        model: str = _DEFAULT,
        api_base: str | None = None,
        concurrency: Annotated[int, Field(ge=1, le=1024)] = 8,
        retries: Annotated[int, Field(ge=0, le=100)] = 4,
        timeout: PositiveFloat = 120,
        max_tokens: Annotated[int, Field(ge=1, le=100_000)] = _MAX_TOKENS,
        reasoning_effort: str | None = None,
    ) -> None:
        self.api_base = (api_base or os.environ.get("OPENAI_BASE_URL") or _OPENAI).rstrip("/")
        address = urlsplit(self.api_base)
        if address.username or address.query:
            raise PscError(
                "The judge's address is stored, so it may hold no secret. Use OPENAI_API_KEY."
            )
        self.model, self.concurrency, self.max_tokens = model, concurrency, max_tokens
        self.retries, self.timeout = retries, timeout
        self.batch_size = 4 * concurrency
        self.settings: dict[str, Any] = {
            "model": model,
            "api_base": self.api_base,
            "rubric": digest(INSTRUCTIONS),
        }
        if (
            max_tokens != _MAX_TOKENS
        ):  # Only then, so that judgements which were paid for stay valid.
            self.settings |= {"max_tokens": max_tokens}
        # The default model would otherwise spend its tokens on thinking.
        self._effort = reasoning_effort or ("none" if model == _DEFAULT else None)
        self.settings |= {"reasoning_effort": self._effort} if self._effort else {}
        self._api = ChatApi(model)

    def score(self, texts: Sequence[str], references: Sequence[str]) -> list[Score]:
        key = os.environ.get("OPENAI_API_KEY")
        if not key and self.api_base == _OPENAI:
            raise PscError(
                "The rubric judge needs OPENAI_API_KEY, or your own server: -O rubric.api_base=URL."
            )
        client = openai.OpenAI(
            base_url=self.api_base,
            api_key=key or "none",
            max_retries=self.retries,
            timeout=self.timeout,
        )
        with client, ThreadPoolExecutor(self.concurrency) as pool:
            self._api.warn_of_shutdown(client)
            return list(pool.map(partial(self._judge, client, key), texts, references))

    def _judge(self, client: openai.OpenAI, key: str | None, text: str, reference: str) -> Score:
        question = json.dumps({"REFERENCE": reference, "GUESS": text}, ensure_ascii=False)
        try:
            answer = self._api.complete(
                client,
                [
                    {"role": "system", "content": INSTRUCTIONS},
                    {"role": "user", "content": question},
                ],
                response_format={
                    "type": "json_schema",
                    "json_schema": {"name": "grades", "strict": True, "schema": SCHEMA},
                },
                temperature=0,
                max_tokens=self.max_tokens,
                reasoning_effort=self._effort,
            )
            reply = answer.choices[0].message.content or ""
            cut = answer.choices[0].finish_reason == "length"
        except openai.NotFoundError as error:
            raise PscError(
                f"{self.api_base} has no model {self.model}. It may have been shut down.\n"
                "Choose one that it serves, with -O rubric.model=NAME."
            ) from error
        # The others are what a body that is no chat completion raises.
        except (openai.OpenAIError, ValueError, AttributeError, LookupError, TypeError) as error:
            reason = str(error).replace(key, "[key]") if key else str(error)  # Servers echo it.
            failure = f"{type(error).__name__}: {first_line(Exception(reason))}"
            return Score({f"rubric_{name}": None for name in AXES}, error=failure)
        # A template may open the thinking itself, and then a cut reply shows no marker at all.
        thinking = cut and not has_thought(reply) and not reply.lstrip().startswith(("{", "`"))
        scores = read_reply("" if thinking else reply)
        unread = [name for name, score in scores.items() if score is None]
        return Score(
            {f"rubric_{name}": score for name, score in scores.items()},
            error=f"no valid score for {', '.join(unread)}" if unread else None,
            reply=reply,
            input_tokens=getattr(answer.usage, "prompt_tokens", None),
            output_tokens=getattr(answer.usage, "completion_tokens", None),
        )
