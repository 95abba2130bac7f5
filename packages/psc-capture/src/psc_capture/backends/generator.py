"""psc-core's `Generator`, on nnsight. It cuts the requests into batches for the `engine`."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import cast

import numpy as np
import torch

from psc_capture.backends.batches import Batcher
from psc_capture.backends.runtime import Runtime
from psc_capture.engine import generation
from psc_capture.engine.caches import whole_pages
from psc_capture.engine.kept_text import KeptText
from psc_capture.engine.sampler import Distribution, Sampler
from psc_capture.engine.sequence import Job
from psc_capture.model import generation_config
from psc_capture.text.stopping import StopRule
from psc_core import Generation, Generator, Request, Sampling
from psc_core.internal import check_interruption, report_progress
from psc_core.kit import note

_CACHE_BYTES = 2**31
"""The memory for keys and values, on a device that cannot say how much it has free."""
_PLAIN_PASSES = 4
"""transformers prefills a whole batch at once, so a batch is at most so many passes' worth."""

_Write = Callable[..., list[Generation]]
_Batches = Iterator[tuple[list[int], list[Generation]]]


class NnsightGenerator(Generator):
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._batcher = Batcher(runtime.spec.batch_size)
        self._has_written = False

    def generate(
        self, requests: Sequence[Request], sampling: Sampling, kept: KeptText | None = None
    ) -> list[Generation]:
        """`kept` may hold the start of the requests' texts, which is then not read again."""
        if not requests:
            return []
        self.require_abilities(requests, sampling)
        jobs = [self._job_of(request, sampling) for request in requests]
        structure = self._runtime.structure
        self._prepare_writing(jobs, sampling)
        generations: dict[int, Generation] = {}

        def write(rows: list[int], slots: int = 0, cache_tokens: int = 0) -> list[Generation]:
            def report(share: float) -> None:
                check_interruption()
                report_progress((len(generations) + share * len(rows)) / len(jobs))

            stop_rules = [self._stop_rule(jobs[row], requests[row], sampling) for row in rows]
            settings = self._engine_settings(sampling, slots, cache_tokens)
            batch = [jobs[row] for row in rows]
            return self._run_engine(batch, stop_rules, settings, report, kept)

        if structure.network:
            write_all = partial(write, list(range(len(jobs))))
            widths = [whole_pages(_width(job)) for job in jobs]
            return self._batcher.run_refilling(write_all, widths, self._cache_tokens())
        for rows, written in self._plain_batches(write, jobs, sampling):
            generations.update(zip(rows, written, strict=True))
        return [generations[row] for row in range(len(jobs))]

    def next_token(self, request: Request, sampling: Sampling, kept: KeptText) -> Generation:
        """Draw the token that `generate` would, had it also written the request's `written`."""
        runtime = self._runtime
        draws = np.random.default_rng(request.seed).random(request.written + 1)
        job: Job = {**runtime.prompt_of(request), "draws": torch.from_numpy(draws[-1:]), "bias": {}}
        self._prepare_writing([job], sampling)
        sampler = Sampler([job], cast(Distribution, sampling.distribution))
        [token] = runtime.run(lambda model: sampler.draw(kept.logits(job), jobs=[0], steps=[0]))
        if token in runtime.tokenizer.end_tokens:
            return Generation("", [], finished=True)
        return Generation("", [token], finished=False)

    def _prepare_writing(self, jobs: list[Job], sampling: Sampling) -> None:
        with_transplants = any(job["transplants"] for job in jobs)
        self._runtime.structure.require_writing(with_transplants)
        if not self._has_written:
            self._has_written = True
            self._note_ignored_settings(sampling)

    def _job_of(self, request: Request, sampling: Sampling) -> Job:
        self._runtime.require_embedded(request.bias)
        prompt = self._runtime.prompt_of(request)
        limit = min(request.token_limit(sampling), self._room_after(prompt["tokens"]))
        draws = np.random.default_rng(request.seed).random(limit)
        return {
            **prompt,
            "draws": torch.from_numpy(draws),
            "bias": {int(token): float(amount) for token, amount in request.bias.items()},
        }

    def _room_after(self, tokens: list[int]) -> int:
        """The last token that is written is never read, so it needs no room in the context."""
        return self._runtime.tokenizer.context + 1 - len(tokens)

    def _stop_rule(self, job: Job, request: Request, sampling: Sampling) -> StopRule:
        output_start = len(job["tokens"]) - request.written
        return StopRule(self._runtime.tokenizer, sampling, job["tokens"][output_start:])

    def _engine_settings(
        self, sampling: Sampling, slots: int, cache_tokens: int
    ) -> generation.Settings:
        return {
            "distribution": cast(Distribution, sampling.distribution),
            "end_tokens": sorted(self._runtime.tokenizer.end_tokens),
            "network": self._runtime.structure.network,
            "slots": slots,
            "cache_tokens": cache_tokens,
            "pass_tokens": self._runtime.pass_tokens,
        }

    def _run_engine(
        self,
        jobs: list[Job],
        stop_rules: list[StopRule],
        settings: generation.Settings,
        report: Callable[[float], None],
        kept: KeptText | None,
    ) -> list[Generation]:
        runtime = self._runtime
        layout = runtime.structure.layout

        def should_stop(index: int, token: int) -> bool:
            return stop_rules[index].add(token)

        if runtime.spec.remote:
            # A unit may be a plugin's, which the host lacks. So its output is cut afterwards.
            outputs = runtime.run(generation.generate, layout, jobs, settings)
            for stop_rule, output in zip(stop_rules, outputs, strict=True):
                for token in output["tokens"]:
                    stop_rule.add(token)
        else:
            arguments = layout, jobs, settings, should_stop, report, kept
            outputs = runtime.run(generation.generate, *arguments)
        return [
            stop_rule.generation(model_ended=output["ended"])
            for stop_rule, output in zip(stop_rules, outputs, strict=True)
        ]

    def _plain_batches(self, write: _Write, jobs: list[Job], sampling: Sampling) -> _Batches:
        """Batch the longest jobs first. One that must not be padded joins only jobs of its length.

        A job near the context limit must not be, since transformers keeps a finished row in the
        batch and would run it past that limit.
        """
        widths = [_width(job) for job in jobs]
        fixed_lengths = []
        for job in jobs:
            is_near_limit = self._room_after(job["tokens"]) < sampling.max_new_tokens
            may_pad = self._runtime.structure.allows_padding and not is_near_limit
            fixed_lengths.append(0 if may_pad else len(job["tokens"]))
        order = sorted(range(len(jobs)), key=lambda row: (-fixed_lengths[row], -widths[row]))
        budget = min(self._cache_tokens(), _PLAIN_PASSES * self._runtime.pass_tokens)
        return self._batcher.run(write, order, widths, budget, kinds=fixed_lengths)

    def _cache_tokens(self) -> int:
        """How many tokens' keys and values a batch may hold."""
        device = self._runtime.envoy.device
        budget = _CACHE_BYTES
        if device.type == "cuda":
            free, _ = torch.cuda.mem_get_info(device)
            reusable = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
            budget = (free + reusable) * 2 // 3
        return budget // self._runtime.structure.cache_bytes

    def _note_ignored_settings(self, sampling: Sampling) -> None:
        """Name the generation config's settings that go unused, except temperature and top-k."""
        config = self._runtime.files.generation_config
        ignored = generation_config.not_followed(config)
        asked = generation_config.sampling_settings(config)
        for name in ("top_p", "min_p", "repetition_penalty"):
            neutral = Sampling.NEUTRAL[name]
            if asked[name] != neutral and sampling.distribution[name] == neutral:
                ignored.append(f"{name}={asked[name]}")
        if ignored:
            note(
                f"This run does not follow {', '.join(ignored)} in the generation_config.json of "
                f"{self._runtime.spec.name}. See --generation-config in `psc generate --help`."
            )


def _width(job: Job) -> int:
    """The most tokens that a job's row can come to."""
    return len(job["tokens"]) + len(job["draws"])
