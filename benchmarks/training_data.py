"""What an oracle gains from four times the training, by where the further examples come from.

uv run python benchmarks/training_data.py runs/long/activations

The store needs 2,000 training examples. Each oracle is scored on body paragraphs of its validation
split.
"""

import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from psc_core import Batch, Decoder, Example, Lessons, Request, Sampling, Store, Subject, kit
from psc_core.decoding.training import within_limit
from psc_core.internal import Split, chunked
from psc_core.store.checkpoints import Progress
from psc_core.text.kinds import kind_of
from psc_eval.statistics.bootstrap import Bootstrap, interval
from psc_maps.decoders.oracle import Oracle

FEW_EXAMPLES = 500
TIMES = 4
SCORED_EXAMPLES = 320
BATCH_SIZE = 32
SCORER = "sentence-transformers/all-mpnet-base-v2"
SENTENCE_END = re.compile(r"[a-z)][.!?]$")

Lesson = tuple[Example, kit.Floats]
"""An example with the activations at its boundary."""


def examples_in(store: Store, split: str) -> list[Example]:
    examples = (example for shard in store.shards for example in store.examples(shard))
    return [example for example in examples if example.split == split]


def paragraphs_within(store: Store, limit: int) -> list[Lesson]:
    """Return what `psc fit --limit` learns from."""
    examples = examples_in(within_limit(store, limit), "train")
    return list(zip(examples, store.activations_of(examples), strict=True))


def inner_sentences(subject: Subject, paragraph: Example) -> Iterator[Lesson]:
    """Yield each boundary between two sentences, from which the paragraph's rest is learnt."""
    model, tokens = subject.model, paragraph.tokens
    positions = []
    for position in range(paragraph.position + 1, paragraph.end - 1):
        text_so_far = model.detokenize(tokens[paragraph.position + 1 : position + 1])
        next_token = model.detokenize([tokens[position + 1]])
        if SENTENCE_END.search(text_so_far) and next_token.startswith(" "):
            positions.append(position)
    if not positions:
        return
    streams = model.streams([tokens[: positions[-1] + 1]], [positions], subject.sites)
    for position, stream in zip(positions, streams, strict=True):
        rest = model.detokenize(tokens[position + 1 : paragraph.end]).strip()
        sentence_id = f"{paragraph.id}+{position}"
        yield replace(paragraph, id=sentence_id, position=position, reference=rest), stream


def rollouts(subject: Subject, lessons: list[Lesson], seed: int) -> Iterator[Lesson]:
    """Yield each boundary with another paragraph that the model writes from there."""
    requests = [
        Request(example.seen_tokens, kit.derive_seed(seed, example.id)) for example, _ in lessons
    ]
    generations = subject.model.generate(requests, Sampling(max_new_tokens=96))
    for (example, stream), generation in zip(lessons, generations, strict=True):
        text = generation.text.strip()
        if not text:
            continue
        written = [*example.seen_tokens, *subject.model.tokenize_within_response(text)]
        tokens = [*written, *example.tokens[example.end : example.end + 2]]  # And the break.
        changes = {"tokens": tokens, "end": len(written), "reference": text}
        yield replace(example, id=f"{example.id}/{seed}", **changes), stream


def trained(store: Store, subject: Subject, lessons: list[Lesson], epochs: int) -> Decoder:
    oracle = Oracle(subject)
    stream_of = {example.id: stream for example, stream in lessons}
    train = Split(
        [example for example, _ in lessons],
        lambda examples, _: np.stack([stream_of[example.id] for example in examples]),
        oracle.reads,
        oracle.sites,
    )
    validation = Split.of(store, "validation", oracle.reads, oracle.sites)
    with TemporaryDirectory() as folder:
        provenance = kit.Provenance(format="decoder", settings={})
        progress = Progress(Path(folder, "progress"), provenance, "decoder in training")
        oracle.load(oracle.fit(Lessons(train, validation, 0, progress), epochs=epochs))
    return oracle


def oracles(store: Store) -> Iterator[tuple[str, Decoder]]:
    """Yield the smallest oracle, one for each way to train four times as long, and one beyond."""
    subject = Subject.of(store, None)
    few = paragraphs_within(store, FEW_EXAMPLES)
    many = paragraphs_within(store, TIMES * FEW_EXAMPLES)
    yield "once", trained(store, subject, few, epochs=1)
    yield "new documents", trained(store, subject, many, epochs=1)
    yield "more epochs", trained(store, subject, few, epochs=TIMES)

    lessons = [*few]
    for seed in range(1, TIMES):
        lessons += rollouts(subject, few, seed)
    yield "rollouts", trained(store, subject, lessons, epochs=1)

    lessons = [*few]
    for example, _ in few:
        lessons += inner_sentences(subject, example)
    epochs = round(TIMES * len(few) / len(lessons))
    name = f"sentence boundaries ({len(lessons):,} examples, {epochs} epochs)"
    yield name, trained(store, subject, lessons, epochs)

    yield "new documents, twice", trained(store, subject, many, epochs=2)


def guesses_of(decoder: Decoder, store: Store, examples: list[Example]) -> list[str]:
    guesses = []
    for part in chunked(examples, BATCH_SIZE):
        seeds = [kit.derive_seed(example.id) for example in part]
        guesses += decoder.decode(Batch(seeds, activations=store.activations_of(part)))
    return guesses


def main(store: Store) -> None:
    validation = examples_in(store, "validation")
    body = [one for one in validation if kind_of(one.reference, one.paragraph) == "body"]
    scored = sorted(body, key=lambda example: kit.digest(example.id))[:SCORED_EXAMPLES]
    bootstrap = Bootstrap(np.array([example.group for example in scored]))
    everything = np.ones(len(scored), bool)
    groups = bootstrap.count_groups(everything)
    scorer = kit.sentence_encoder(SCORER, "cpu")
    references = scorer.encode([example.reference for example in scored], normalize_embeddings=True)

    cosines: dict[str, np.ndarray] = {}
    for name, oracle in oracles(store):
        guesses = scorer.encode(guesses_of(oracle, store, scored), normalize_embeddings=True)
        cosines[name] = (guesses * references).sum(axis=1)
        print(f"{name}: cosine {cosines[name].mean():.3f}, n = {len(scored)}")
        for other in ("once", "new documents"):
            if other in cosines and other != name:
                gain, *replicates = bootstrap.means(cosines[name] - cosines[other], everything)
                low, high = interval(np.array(replicates), groups)
                print(f"  minus {other}: {gain:.3f} [{low:.3f}, {high:.3f}]", flush=True)


if __name__ == "__main__":
    main(Store(Path(sys.argv[1])))
