"""A scripted model whose futures are known: it thinks, throws a die, pauses, and answers.

The die shows 1 with the chance that the prompt names, and otherwise 2. The answer is the throw,
unless the prompt says "stubborn": then the model throws again until it has a 1.
"""

import random
import re

import pyarrow.parquet as pq

import psc_capture
from psc_core import Generation, Store
from support.tables import write_jsonl


def response(throw):
    return f"Let me think.\n\nThe die shows {throw}.\n\nLet me pause.\n\nThe answer is {throw}."


def rest_of(text, seed):
    """What the model writes after a text that ends at one of its boundaries."""
    prompt, _, written = text.rpartition("assistant\n")
    thrown = re.search(r"shows (\d)", written)
    chance = float(re.search(r"chance (\S+)", prompt)[1])
    throw = int(thrown[1]) if thrown else 1 if random.Random(seed).random() < chance else 2
    whole = response(throw)
    if "stubborn" in prompt and throw == 2:
        whole = whole.replace("The answer is 2.", "The die shows 1.\n\nThe answer is 1.")
    assert whole.startswith(written)
    return whole[len(written) :]


def write_store(folder, model, chances, word="Throw"):
    """A store in which every die showed 1, which is also the label `gold`."""
    rows = [
        {
            "id": f"d{number}",
            "prompt": f"{word} die {number} at chance {chance} now",
            "completion": response(1),
            "gold": "1",
        }
        for number, chance in enumerate(chances)
    ]
    folder.mkdir(exist_ok=True)
    write_jsonl(folder / "corpus.jsonl", rows)
    psc_capture.capture(folder / "corpus.jsonl", model, folder / "store", held_out=0.3)
    return Store(folder / "store")


class Script:
    """Stands in for a generator. It keeps each call's requests, and can be told to die."""

    def __init__(self, tokenizer):
        self.tokenizer = tokenizer
        self.calls = []
        self.dies_at_call = None

    @property
    def seeds(self):
        return [request.seed for call in self.calls for request in call]

    def tokens_after(self, tokens, seed):
        rest = rest_of(self.tokenizer.decode(tokens), seed)
        return self.tokenizer.encode(rest, add_special_tokens=False)

    def __call__(self, requests, sampling):
        if len(self.calls) == self.dies_at_call:
            self.dies_at_call = None
            raise KeyboardInterrupt
        self.calls.append(requests)
        return [self._generation(request, sampling) for request in requests]

    def _generation(self, request, sampling):
        tokens = self.tokens_after(request.tokens, request.seed)
        while sampling.one_paragraph and "\n\n" in self.tokenizer.decode(tokens[:-1]):
            tokens.pop()
        limit = request.token_limit(sampling)
        return Generation(
            self.tokenizer.decode(tokens[:limit]), tokens[:limit], len(tokens) < limit
        )


def table(folder, name="rollouts"):
    return pq.read_table(folder / f"{name}.parquet").to_pandas()
