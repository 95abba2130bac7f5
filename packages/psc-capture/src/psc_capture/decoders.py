"""The Continuation ParaScope, and the baselines that it is measured against."""

from abc import abstractmethod
from collections.abc import Iterable

from psc_core import (
    Batch,
    Decoder,
    PscError,
    Request,
    Sampling,
    Skip,
    Subject,
    Transplant,
    block_sites,
)
from psc_core.internal import SLOT
from psc_core.kit import build_carrier


class _Generating(Decoder):
    """A decoder whose guess is the unit that the studied model writes for some request."""

    def __init__(
        self,
        subject: Subject,
        max_new_tokens: int = 128,
        temperature: float = 0.3,
        top_k: int = 50,
        top_p: float = 1.0,
        min_p: float = 0.0,
        repetition_penalty: float = 1.0,
    ) -> None:
        self.subject = subject
        self.sampling = Sampling(
            max_new_tokens=max_new_tokens,
            temperature=temperature,
            top_k=top_k,
            top_p=top_p,
            min_p=min_p,
            repetition_penalty=repetition_penalty,
        )
        self.sites = block_sites(subject.info.layers)

    @abstractmethod
    def requests(self, batch: Batch) -> Iterable[Request | Skip]:
        """What the model is to continue, for each example."""

    def decode(self, batch: Batch) -> list[str | Skip]:
        requests = list(self.requests(batch))
        asked = [request for request in requests if isinstance(request, Request)]
        generations = iter(self.subject.model.generate(asked, self.sampling))
        return [
            request if isinstance(request, Skip) else next(generations).text for request in requests
        ]


class Continuation(_Generating):
    """Transplants the stream into a blank context, and has the model write on.

    With a `carrier` text, and perhaps a `prompt` before it, this is a general Patchscope.
    """

    reads = ("activations",)
    description = "has the model write on from the activations alone"

    def __init__(
        self,
        subject: Subject,
        carrier: str = SLOT,
        prompt: str | None = None,
        max_new_tokens: int = 128,
        temperature: float = 0.3,
        top_k: int = 50,
        top_p: float = 1.0,
        min_p: float = 0.0,
        repetition_penalty: float = 1.0,
    ) -> None:
        super().__init__(
            subject, max_new_tokens, temperature, top_k, top_p, min_p, repetition_penalty
        )
        self.carrier = carrier
        self.prompt = prompt

    def requests(self, batch: Batch) -> Iterable[Request]:
        tokens, positions = build_carrier(self.subject.model, self.carrier, self.prompt)
        for seed, stream in zip(batch.seeds, batch.activations, strict=True):
            yield Request(tokens, seed, [Transplant(stream, position) for position in positions])


class Blank(_Generating):
    """The baseline in which the model writes from a blank context, with no transplant."""

    description = "has the model write unaided"
    true_tokens = 0

    def requests(self, batch: Batch) -> Iterable[Request]:
        return [Request(self.subject.model.carrier(), seed) for seed in batch.seeds]


class Cheat(_Generating):
    """The baseline in which a blank context is followed by the reference's first `k` tokens."""

    reads = ("reference",)

    def __init__(
        self,
        subject: Subject,
        k: int = 5,
        max_new_tokens: int = 128,
        temperature: float = 0.3,
        top_k: int = 50,
        top_p: float = 1.0,
        min_p: float = 0.0,
        repetition_penalty: float = 1.0,
    ) -> None:
        if k < 0:
            raise PscError("The option k of the decoder 'cheat' must be 0 or more.")
        super().__init__(
            subject, max_new_tokens, temperature, top_k, top_p, min_p, repetition_penalty
        )
        self.k = k
        self.label = f"cheat-{k}"
        self.true_tokens = k
        start = "first true token" if k == 1 else f"first {k} true tokens"
        self.description = f"has the model write on from the {start}" if k else Blank.description

    def requests(self, batch: Batch) -> Iterable[Request | Skip]:
        carrier = self.subject.model.carrier()
        for seed, reference in zip(batch.seeds, batch.references, strict=True):
            if 2 * self.k > len(reference.tokens):
                yield Skip("more than half of the reference would be revealed")
            else:
                yield Request([*carrier, *reference.tokens[: self.k]], seed, written=self.k)


class Regenerated(_Generating):
    """The baseline in which the model sees the whole context, and is sampled again."""

    reads = ("context",)
    description = "has the model write again from all the visible text"

    def requests(self, batch: Batch) -> Iterable[Request]:
        for seed, context in zip(batch.seeds, batch.contexts, strict=True):
            yield Request(context.tokens, seed)


class Steered(_Generating):
    """Transplants the stream at the end of the whole context, and has the model write on."""

    reads = ("activations", "context")
    description = "has the model write on from the visible text, with altered activations"

    def requests(self, batch: Batch) -> Iterable[Request]:
        for seed, context, stream in zip(
            batch.seeds, batch.contexts, batch.activations, strict=True
        ):
            yield Request(context.tokens, seed, [Transplant(stream)])


class Previous(Decoder):
    """The control that guesses the unit before, or the prompt."""

    reads = ("context",)
    description = "copies the previous {noun}"

    def __init__(self, subject: Subject) -> None:
        """It needs nothing of the model."""

    def decode(self, batch: Batch) -> list[str]:
        return [context.previous for context in batch.contexts]
