"""Who answers a list of prompts: a model that psc runs, or an OpenAI-compatible server."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from psc_capture.model.identity import model_settings, pinned
from psc_capture.stages import Generate, WritePrompts
from psc_core import Document, ModelSpec, PscError, Request, Sampling, load_model
from psc_core.kit import Row, first_line, note, report_progress

_RETRIES, _TIMEOUT = 5, 600


@dataclass(frozen=True)
class LocalWriter:
    spec: ModelSpec
    sampling: Sampling

    @property
    def settings(self) -> dict[str, Any]:
        return {"model": model_settings(load_model(self.spec).info)}

    def fits(self, prompt: str) -> bool:
        document = Document(prompt=prompt, completion="A")
        return not load_model(self.spec).tokenize_document(document).too_long

    def write(self, prompts: list[str], seeds: list[int], opening: str = "") -> list[Row]:
        """A corpus row's `completion`, `finished` and token ids. Each starts with `opening`."""
        model = load_model(self.spec)
        given = model.tokenize(opening)
        tokens = [model.tokenize_prompt(prompt) for prompt in prompts]
        requests = [
            Request(start + given, seed, written=len(given))
            for start, seed in zip(tokens, seeds, strict=True)
        ]
        return [
            {
                "completion": one.text,
                "finished": one.finished,
                "prompt_ids": start,
                "completion_ids": given + one.tokens,
            }
            for start, one in zip(tokens, model.generate(requests, self.sampling), strict=True)
        ]


@dataclass(frozen=True)
class ServerWriter:
    model: str
    sampling: Sampling
    api_base: str
    concurrency: int

    @property
    def settings(self) -> dict[str, Any]:
        # Not the address: it can hold a secret, and a cluster job gets a new one when it restarts.
        return {"model": {"name": self.model, "served": True}}

    def fits(self, prompt: str) -> bool:
        """Only the server knows."""
        return True

    def write(self, prompts: list[str], seeds: list[int], opening: str = "") -> list[Row]:
        """A corpus row's `completion` and `finished`. The API has no way to force an `opening`."""
        import openai

        client = openai.OpenAI(
            base_url=self.api_base,
            api_key=os.environ.get("OPENAI_API_KEY") or "none",
            max_retries=_RETRIES,
            timeout=_TIMEOUT,
        )

        def ask(prompt: str, seed: int) -> Row:
            reply = client.chat.completions.create(
                model=self.model,
                messages=[{"role": "user", "content": prompt}],
                max_tokens=self.sampling.max_new_tokens,
                temperature=self.sampling.temperature,
                seed=seed % 2**31,
            )
            if not getattr(reply, "choices", None):
                raise PscError("The server at --api-base did not answer with a chat completion.")
            choice = reply.choices[0]
            finished = choice.finish_reason == "stop"
            return {"completion": choice.message.content or "", "finished": finished}

        def ask_or_pass(prompt: str, seed: int) -> Row:
            """One prompt that the server will never take must not hold up all the others."""
            try:
                return ask(prompt, seed)
            except openai.BadRequestError as error:
                refusals.append(error)
                return {"completion": "", "finished": False}

        rows = []
        refusals: list[openai.OpenAIError] = []
        try:
            with client, ThreadPoolExecutor(self.concurrency) as pool:
                for row in pool.map(ask_or_pass, prompts, seeds):
                    rows.append(row)
                    report_progress(len(rows) / len(prompts))
            if len(refusals) == len(rows):
                raise refusals[0]
        except openai.OpenAIError as error:
            raise PscError(
                f"The server at --api-base failed: {first_line(error)}\n"
                "Check it and OPENAI_API_KEY, then run again. Finished parts are kept."
            ) from error
        if refusals:
            note(f"{len(refusals)} refused prompts have empty responses: {first_line(refusals[0])}")
        return rows


Writer = LocalWriter | ServerWriter


def choose_writer(stage: Generate | WritePrompts, sampling: Sampling) -> Writer:
    spec = ModelSpec.of(stage.model)
    if stage.api_base:
        return ServerWriter(spec.name, sampling, stage.api_base, stage.concurrency)
    return LocalWriter(pinned(spec, load_model(spec).info) if stage.workers.ray else spec, sampling)
