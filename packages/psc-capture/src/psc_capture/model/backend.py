"""psc-core's `LanguageModel`, on nnsight: local, spread over devices, or remote."""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch

from psc_capture.model import generation_config
from psc_capture.model.batches import Batcher
from psc_capture.model.files import ModelFiles
from psc_capture.model.hosted import generation, losses, traces
from psc_capture.model.hosted.prompts import Prompt, find_sources, longest_with_prefix
from psc_capture.model.hosted.sampling import Distribution, Job
from psc_capture.model.ndif import Host, NotDeployedError
from psc_capture.model.structure import Structure
from psc_capture.text.stopping import StopRule
from psc_capture.text.tokenizer import Tokenization
from psc_core import (
    Adapted,
    Document,
    Generation,
    LanguageModel,
    ModelInfo,
    ModelSpec,
    PscError,
    Rendering,
    Request,
    Sampling,
    Transplant,
    all_sites,
    block_sites,
)
from psc_core.kit import Floats, note, report_progress, site_index, unknown

_CHECK_TEXT = "The tide went out at noon.\n\nGulls followed it"
_OVERFLOW = "If the model runs in float16, use --dtype bfloat16 or float32."
_MAX_ROWS = 512
_CACHE_BYTES = 2**31
_PLAIN_PASSES = 4
"""transformers prefills a whole batch at once, so a batch is at most so many passes' worth."""
_RESULT_BYTES = 2**28
"""About the most that one request to NDIF brings back."""
# A CPU is fastest while a pass's intermediates stay in its cache. A GPU wants them large.
_PASS_TOKENS = {"cpu": 1536, "other": 16384}


class NnsightModel(LanguageModel):
    def __init__(self, spec: ModelSpec) -> None:
        self.spec = spec
        self._files = ModelFiles(spec)
        self._reading = Batcher(spec.batch_size or _MAX_ROWS)
        self._writing = Batcher(spec.batch_size or _MAX_ROWS)
        self._scoring = Batcher(spec.batch_size or _MAX_ROWS)
        self._remote_commit = self._files.base.commit
        self._has_written = False

    @cached_property
    def info(self) -> ModelInfo:
        dtype = self._structure.dtype if self.spec.remote else self._files.dtype
        if self.spec.dtype != "auto" and self._files.dtype != dtype:
            raise PscError(f"The host runs {self.spec.name} in {dtype}. Leave --dtype out.")
        revision = self._files.revision
        if self._remote_commit != self._files.base.commit:
            revision = f"unpinned-{revision}"
        return ModelInfo(
            name=self._files.name,
            revision=revision,
            layers=self._files.shape[0],
            d_model=self._files.shape[1],
            dtype=dtype,
            **self._files.hashes(),
        )

    @property
    def sites(self) -> list[str]:
        split = self._structure.layout["attention"]
        return (all_sites if split else block_sites)(self.info.layers)

    @property
    def parameters(self) -> int:
        module = self._envoy._module
        return self._files.parameters or module.num_parameters()

    @cached_property
    def _text(self) -> Tokenization:
        end_tokens = generation_config.end_tokens(self._files.generation_config)
        words = Tokenization(self._files.tokenizer(), self._files.context, end_tokens)
        if not words.template.source:
            note(
                f"{self.spec.name} has no chat template, so each message is followed by a "
                "blank line."
            )
        return words

    def tokenize(self, text: str) -> list[int]:
        return self._text.tokenize(text)

    def detokenize(self, tokens: Sequence[int]) -> str:
        return self._text.detokenize(tokens)

    def tokenize_prompt(self, prompt: str | Document) -> list[int]:
        return self._text.tokenize_prompt(prompt)

    def render(self, document: Document, markers: str | None = None) -> Rendering:
        return self._text.render(document, markers)

    def carrier(self) -> list[int]:
        return self._text.carrier()

    @cached_property
    def _envoy(self) -> Any:
        return self._files.open()

    def _run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Call a function of `hosted` where the weights are."""
        try:
            if self.spec.remote:
                return Host(self._envoy, self.spec, self._remote_commit).run(function, *arguments)
            return function(self._envoy, *arguments)
        except FloatingPointError:
            raise PscError(f"The logits of {self.spec.name} are not finite. {_OVERFLOW}") from None

    @cached_property
    def _structure(self) -> Structure:
        module, tokens = self._envoy._module, self.tokenize(_CHECK_TEXT)
        self._require_known(tokens)
        try:
            return Structure(self.spec, module, self._files.shape, tokens, self._run)
        except NotDeployedError:
            if self.spec.revision or not self._remote_commit:
                raise
        # A host may keep a large model running, and have no room for a second copy of it.
        commit, self._remote_commit = self._remote_commit, None
        structure = Structure(self.spec, module, self._files.shape, tokens, self._run)
        note(
            f"Warning: the host cannot start {self.spec.name} at {commit:.12}, and does not say "
            "which commit it runs. Outputs record the revision as unpinned."
        )
        return structure

    @property
    def _pass_tokens(self) -> int:
        return _PASS_TOKENS["cpu" if self._envoy.device.type == "cpu" else "other"]

    def streams(
        self,
        sequences: Sequence[Sequence[int]],
        positions: Sequence[Sequence[int]],
        sites: Sequence[str] | None = None,
    ) -> Floats:
        if absent := set(sites or ()) - set(self.sites):
            raise unknown(f"site of {self.spec.name}:", min(absent), self.sites)
        indices = [site_index(site) for site in sites or self.sites]
        places = [
            [range(len(tokens))[place] for place in asked]
            for tokens, asked in zip(sequences, positions, strict=True)
        ]
        # What follows the last position cannot change it.
        lengths = [max(asked, default=-1) + 1 for asked in places]
        self._require_fit(max(lengths, default=0))
        starts = np.cumsum([0, *map(len, places)])
        out = np.empty((starts[-1], len(indices), self.info.d_model), np.float32)

        # A text that another begins with, such as an earlier turn, is read in that one's pass.
        texts = [list(tokens[:length]) for tokens, length in zip(sequences, lengths, strict=True)]
        for text in texts:
            self._require_known(text)
        readers: dict[int, list[int]] = {}
        for row, source in enumerate(longest_with_prefix(texts)):
            if lengths[row]:
                readers.setdefault(source, []).append(row)

        def read(sources: list[int]) -> torch.Tensor:
            tokens = [texts[source] for source in sources]
            asked = [[p for row in readers[source] for p in places[row]] for source in sources]
            return self._run(traces.read_streams, self._structure.layout, tokens, asked, indices)

        order = sorted(readers, key=lambda row: (-lengths[row], row))
        done, total = 0, sum(lengths[source] for source in order)
        costs = list(lengths)
        for source in order if self.spec.remote else ():
            size = out[:1].nbytes * sum(len(places[row]) for row in readers[source])
            costs[source] = max(lengths[source], size * self._pass_tokens // _RESULT_BYTES)
        for sources, streams in self._reading.run(read, order, costs, self._pass_tokens):
            rows = [row for source in sources for row in readers[source]]
            targets = [index for row in rows for index in range(starts[row], starts[row + 1])]
            out[targets] = _checked(streams, (len(targets), *out.shape[1:]))
            done += sum(lengths[source] for source in sources)
            report_progress(done / total)
        return out

    def unembed(self, vectors: Floats) -> Floats:
        self._structure.require_unembedding()

        def read(rows: list[int]) -> torch.Tensor:
            given = torch.tensor(vectors[rows], dtype=torch.float32)
            return self._run(traces.unembed, self._structure.layout, given)

        batches = self._reading.run(read, range(len(vectors)), [1] * len(vectors), _MAX_ROWS)
        return np.concatenate([_checked(got, (len(rows), got.shape[-1])) for rows, got in batches])

    def generate(self, requests: Sequence[Request], sampling: Sampling) -> list[Generation]:
        if not requests:
            return []
        self.require_abilities(requests, sampling)
        jobs = [self._job(request, sampling) for request in requests]
        self._structure.require_writing(any(job["transplants"] for job in jobs))
        self._note_other_sampling(sampling)
        rules: generation.Rules = {
            "cache": self._structure.cache,
            "distribution": cast(Distribution, sampling.distribution),
            "end_tokens": self._end_tokens,
            "pass_tokens": self._pass_tokens,
            "slots": 0,
        }
        results: dict[int, Generation] = {}

        def write(rows: list[int], slots: int = 0) -> list[Generation]:
            def report(share: float) -> None:
                report_progress((len(results) + share * len(rows)) / len(jobs))

            given = [
                jobs[row]["tokens"][len(jobs[row]["tokens"]) - requests[row].written :]
                for row in rows
            ]
            writings = [StopRule(self._text, sampling, tokens) for tokens in given]
            arguments = (
                self._structure.layout,
                [jobs[row] for row in rows],
                rules | {"slots": slots},
            )
            if self.spec.remote:  # A unit may be a plugin's, which the host lacks. So cut it here.
                outputs = self._run(generation.generate, *arguments)
                for writing, (tokens, _) in zip(writings, outputs, strict=True):
                    any(map(writing.add, tokens))
            else:
                outputs = self._run(
                    generation.generate, *arguments, lambda row, one: writings[row].add(one), report
                )
            return [
                one.generation(ended) for one, (_, ended) in zip(writings, outputs, strict=True)
            ]

        widths = [len(job["tokens"]) + len(job["draws"]) for job in jobs]
        sources, kinds, budget = list(range(len(jobs))), [0] * len(jobs), self._cache_tokens()
        if rules["cache"]:
            sources = find_sources(list(jobs))
        else:
            # There a row stays in its batch to the end, which one near the context's end cannot.
            alone = [
                not self._structure.pads or len(j["draws"]) < sampling.max_new_tokens for j in jobs
            ]
            kinds = [len(job["tokens"]) * own for job, own in zip(jobs, alone, strict=True)]
            budget = min(budget, _PLAIN_PASSES * self._pass_tokens)
        # Longest first, and rows that share a prefill side by side.
        order = sorted(range(len(jobs)), key=lambda r: (-kinds[r], -widths[sources[r]], sources[r]))
        refills = bool(rules["cache"])
        for rows, outputs in self._writing.run(write, order, widths, budget, kinds, refills):
            results |= zip(rows, outputs, strict=True)
        return [results[row] for row in range(len(jobs))]

    def loss(self, requests: Sequence[Request]) -> float:
        return sum(loss for loss, _ in self._losses(requests, gradient=False))

    def loss_gradient(self, requests: Sequence[Request]) -> tuple[float, Floats]:
        sums, gradients = zip(*self._losses(requests, gradient=True), strict=True)
        if any(one is None for one in gradients):
            raise PscError(
                "NDIF's sandbox passes no gradients. Train on a local model, without --remote."
            )
        return sum(sums), torch.cat(gradients).numpy()

    def with_adapter(self, rank: int, seed: int = 0) -> Adapted:
        from psc_capture.model.adapted import AdaptedModel

        return AdaptedModel(self.spec, rank, seed)

    def _losses(self, requests: Sequence[Request], gradient: bool) -> list[Any]:
        prompts, lengths = list(map(self._prompt, requests)), [len(r.tokens) for r in requests]
        for request, prompt in zip(requests, prompts, strict=True):
            end = len(request.tokens) - 1
            soft = any(0 in depths and place < end for place, depths, _ in prompt["transplants"])
            if not 0 < request.written <= end or (gradient and not soft):
                raise PscError(
                    "A loss needs `written` tokens and some before them. "
                    "A gradient also needs a transplant into `embed`."
                )

        def run(rows: list[int]) -> Any:
            given = [prompts[row] for row in rows], [requests[row].written for row in rows]
            return self._run(losses.cross_entropy_of, self._structure.layout, *given, gradient)

        batches = self._scoring.run(run, range(len(prompts)), lengths, self._pass_tokens)
        return [result for _, result in batches]

    @cached_property
    def _end_tokens(self) -> list[int]:
        given = generation_config.end_tokens(self._files.generation_config)
        tokens = {*given, self._text.tokenizer.eos_token_id}
        return [token for token in tokens if token is not None]

    def _note_other_sampling(self, sampling: Sampling) -> None:
        """Says once what the model's makers ask for, beyond a temperature and top-k, in vain."""
        if self._has_written:
            return
        self._has_written = True
        config = self._files.generation_config
        ignored = generation_config.not_followed(config)
        asked = generation_config.sampling_settings(config)
        for name in ("top_p", "min_p", "repetition_penalty"):
            if sampling.distribution[name] == Sampling.NEUTRAL[name] != asked[name]:
                ignored.append(f"{name}={asked[name]}")
        if ignored:
            note(
                f"This run does not follow {', '.join(ignored)} in the generation_config.json of "
                f"{self.spec.name}. See --generation-config in `psc generate --help`."
            )

    def _cache_tokens(self) -> int:
        """How many tokens' keys and values a batch may hold."""
        budget, device = _CACHE_BYTES, self._envoy.device
        if device.type == "cuda":
            spare = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
            budget = (torch.cuda.mem_get_info(device)[0] + spare) * 2 // 3
        return budget // self._structure.cache_bytes

    def _require_fit(self, length: int) -> None:
        if length > self._text.context:
            raise PscError(
                f"A text of {length:,} tokens is longer than the context of {self.spec.name} "
                f"({self._text.context:,}). Shorten it."
            )

    def require_vocabulary(self, tokens: Collection[int]) -> None:
        """An early check, which loads the weights only for a token that the configuration lacks."""
        if max(tokens, default=0) >= getattr(self._files.text_config, "vocab_size", 0):
            self._require_known(tokens)

    def _require_known(self, tokens: Collection[int]) -> None:
        """On a GPU, a token without an embedding would abort the process with no word of why."""
        self._envoy  # noqa: B018  The embedding is measured as the model is opened.
        size = self._files.vocabulary
        for token in (min(tokens, default=0), max(tokens, default=0)):
            if not 0 <= token < size:
                raise PscError(self._unknown_token(int(token), size))

    def _unknown_token(self, token: int, size: int) -> str:
        beyond = f"is beyond the vocabulary of {self.spec.name}, which embeds {size:,} tokens"
        if 0 <= token < len(self._text.tokenizer):
            return (
                f"The token {self.detokenize([token])!r} (id {token}) {beyond}: use the tokeniser "
                "that the model was trained with, or resize its embeddings."
            )
        return (
            f"The token id {token} {beyond}: if a corpus has another model's prompt_ids or "
            "completion_ids, remove those columns."
        )

    def _prompt(self, request: Request) -> Prompt:
        tokens = [int(token) for token in request.tokens]
        if not tokens:
            raise PscError("A request needs at least one token. Start from `model.carrier()`.")
        self._require_fit(len(tokens))
        self._require_known(tokens)
        transplants = [self._transplant(one, len(tokens)) for one in request.transplants]
        return {"tokens": tokens, "transplants": transplants}

    def _job(self, request: Request, sampling: Sampling) -> Job:
        self._require_known(request.bias)
        steps = min(sampling.max_new_tokens, self._text.context + 1 - len(request.tokens))
        return {
            **self._prompt(request),
            "draws": torch.from_numpy(np.random.default_rng(request.seed).random(steps)),
            "bias": {int(token): float(amount) for token, amount in request.bias.items()},
        }

    def _transplant(self, one: Transplant, length: int) -> tuple[int, list[int], torch.Tensor]:
        allowed = block_sites(self.info.layers)
        sites = allowed if one.sites is None else one.sites
        if not set(sites) <= set(allowed) or one.stream.shape != (len(sites), self.info.d_model):
            raise PscError(
                f"A transplant needs a row of {self.info.d_model} values for each of its "
                f"{len(sites)} sites, all from `block_sites`, but has the shape {one.stream.shape}."
            )
        depths = [site_index(site) // 2 for site in sites]
        return range(length)[one.position], depths, torch.tensor(one.stream, dtype=torch.float32)


def _checked(result: Any, shape: tuple[int, ...]) -> Floats:
    """A result as numpy. It may come from another machine and another transformers."""
    if not isinstance(result, torch.Tensor) or result.shape != shape:
        got = tuple(result.shape) if isinstance(result, torch.Tensor) else type(result).__name__
        raise PscError(f"The model returned {got} where a tensor of shape {shape} was expected.")
    if not result.isfinite().all():
        raise PscError(f"The model's activations are not finite. {_OVERFLOW}")
    return result.float().numpy()
