"""Rollouts at the boundaries of many short responses, in one call, beside the machine's ceiling.

uv run python benchmarks/rollouts.py CORPUS [-m MODEL]

CORPUS is the model's own, as `psc generate` writes it. A rollout ends where its response did, or at
an end-of-text token, so the rows leave the batch unevenly. Loading the model is not timed.
"""

from functools import partial
from itertools import islice

import click

from ceiling import least_seconds, peak_flops
from made_up import SMALL_MODEL
from measuring import timed
from psc_core import Request, Sampling, load_model, read_corpus

BOUNDARY_TOKENS = 20
"""About the length of a sentence."""
SAMPLING = Sampling(max_new_tokens=512, temperature=0.8, top_k=0, top_p=0.95, one_paragraph=False)


@click.command(help=__doc__)
@click.argument("corpus")
@click.option("-m", "--model", "name", default=SMALL_MODEL)
@click.option("--documents", default=8, help="Responses to resample.")
@click.option("--samples", default=4, help="Rollouts at each boundary.")
def main(corpus: str, name: str, documents: int, samples: int) -> None:
    model = load_model(name)
    model.generate([Request(model.carrier())], Sampling(max_new_tokens=2))
    requests: list[Request] = []
    read = 0
    for document in islice(read_corpus(corpus), documents):
        prompt = model.tokenize_prompt(document.prompt)
        response = model.tokenize(document.completion)
        boundaries = range(0, len(response), BOUNDARY_TOKENS)
        read += len(prompt) + max(boundaries, default=0)
        for boundary in sorted([*boundaries] * samples):
            tokens = prompt + response[:boundary]
            tokens_left = len(response) - boundary
            requests.append(Request(tokens, len(requests), max_new_tokens=tokens_left))

    generations, elapsed = timed(partial(model.generate, requests, SAMPLING))
    written = sum(len(generation.tokens) for generation in generations)
    least = least_seconds(name, peak_flops(model.info.dtype), read, written)
    print(
        f"{len(requests)} rollouts of {written / len(requests):.0f} tokens on average: "
        f"{written / elapsed:.3g} tokens/s, {least / elapsed:.0%} of the ceiling"
    )


if __name__ == "__main__":
    main()
