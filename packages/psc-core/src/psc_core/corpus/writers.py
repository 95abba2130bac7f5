"""Who wrote a transcript: which messages are the model's, and whether it is the one being read."""

import re
from collections.abc import Mapping
from pathlib import PurePosixPath

from psc_core.corpus.messages import Message

_PROVIDER = re.compile(
    r"(openai-api/[^/]+|hf|huggingface|vllm|hosted_vllm|sglang|ollama|llama-cpp-python|openai"
    r"|openrouter|together|groq|transformer_lens|nnterp)/"
)
_CACHED = re.compile(r"models--(.+?)--(.+?)/snapshots/")
_MOST_NAMED = 3


def is_response(message: Message) -> bool:
    """Return whether the model wrote a message, and was not just given it."""
    return message["role"] == "assistant" and message.get("generated") is not False


def as_given(message: Message) -> Message:
    """Return a message of a prompt, marked so that it is not taken for a response."""
    return message | {"generated": False} if message["role"] == "assistant" else message


def are_names_of_one_model(first: str, second: str) -> bool:
    """Return whether two names are of one model, as `hf/X`, `openai-api/provider/X` and X are.

    A folder is taken for a model on the hub if it has that model's name.
    """
    first_name, second_name = _without_provider(first), _without_provider(second)
    if first_name.name != second_name.name:
        return False
    if first_name.is_absolute() and second_name.is_absolute():
        return first_name == second_name
    if first_name.is_absolute() or second_name.is_absolute():
        return True
    owners = {first_name.parent.name, second_name.parent.name} - {""}
    return len(owners) <= 1


def other_writer_remarks(rows_by_writer: Mapping[str, int], total: int, reader: str) -> list[str]:
    """Return a remark if some of the `total` rows were written by another model than `reader`."""
    others = [writer for writer in rows_by_writer if not are_names_of_one_model(writer, reader)]
    if not others:
        return []
    count = sum(rows_by_writer[writer] for writer in others)
    share = "The" if count == total else f"{count:,} of the {total:,}"
    names = ", ".join(others[:_MOST_NAMED]) + (" and others" if len(others) > _MOST_NAMED else "")
    return [
        f"{share} transcripts were written by {names}, not by {reader}, which reads them. Unless "
        "those are names of one model, the activations are a reader's of another model's text: "
        "they show what can be told from that text, and not what its writer was planning."
    ]


def _without_provider(name: str) -> PurePosixPath:
    name = name.strip().lower().removesuffix(".gguf")
    cached = _CACHED.search(name)
    if cached:
        return PurePosixPath(*cached.groups())
    provider = _PROVIDER.match(name)
    return PurePosixPath(name[provider.end() :] if provider else name)
