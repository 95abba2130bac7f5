"""What a server says that it is and runs, and whether that is the studied model."""

import re
from dataclasses import dataclass, replace
from typing import Any

from psc_core import PscError
from psc_core.internal import ChatApi, without_api_key
from psc_core.kit import note

LLAMA_CPP = "llamacpp"
SGLANG = "sglang"
VLLM = "vllm"
_FORMAT_SUFFIX = re.compile(r"([-_.:](gguf|b?fp?16|fp?32|i?q\d\w*))+$")
_TUNING_SUFFIX = re.compile(r"(instruct|chat|base|it|pt)$")
_LEAST_BITS = 14
"""A file of 16-bit weights has more bits than this for each of them, and a quantised one fewer."""


@dataclass(frozen=True, kw_only=True)
class Listing:
    """One model of a server. What the server does not tell is None."""

    name: str
    """The name under which it is asked for."""
    program: str | None = None
    """`LLAMA_CPP`, `SGLANG` or `VLLM`."""
    source: str | None = None
    """The name or path that it was loaded from."""
    context: int | None = None
    """The most tokens in one text, which may be fewer than the model could take."""
    hidden_size: int | None = None
    bits_per_weight: float | None = None
    slots: int | None = None
    """How many texts llama.cpp writes at once. Each slot has a prefix cache of its own."""


def list_models(api: ChatApi) -> list[Listing]:
    """The models of a vLLM, SGLang or llama.cpp server. Any other server has none."""
    cards = api.look_up("models").get("data")
    listings = []
    for card in cards if isinstance(cards, list) else ():
        if isinstance(card, dict) and card.get("owned_by") in (LLAMA_CPP, SGLANG, VLLM):
            listings.append(_read_card(card))
    return listings


def _read_card(card: dict[str, Any]) -> Listing:
    meta = card.get("meta") or {}
    has_size = meta.get("size") and meta.get("n_params")
    return Listing(
        name=str(card.get("id")),
        program=card["owned_by"],
        source=card.get("root"),
        context=card.get("max_model_len") or meta.get("n_ctx"),
        hidden_size=meta.get("n_embd"),
        bits_per_weight=8 * meta["size"] / meta["n_params"] if has_size else None,
    )


def find_model(api: ChatApi, name: str, revision: str, hidden_size: int) -> Listing:
    """The server's entry for the studied model. It raises if the server runs another."""
    listings = list_models(api)
    if not listings:
        return Listing(name=name)
    listing = _find_by_name(listings, name, revision) or _only_file(listings, name)
    if listing.hidden_size not in (None, hidden_size):
        raise _another_model(
            [listing], name, f"Its width is {listing.hidden_size:,}, and not {hidden_size:,}."
        )
    if listing.program != LLAMA_CPP:
        return listing

    if listing.bits_per_weight and listing.bits_per_weight < _LEAST_BITS:
        note(
            f"Warning: the server's weights are quantised to {listing.bits_per_weight:.1f} bits, "
            f"so it writes only roughly as {name} does."
        )
    properties = api.look_up(f"{api.root}/props")
    slot_context = properties.get("default_generation_settings", {}).get("n_ctx")
    return replace(
        listing, context=listing.context or slot_context, slots=properties.get("total_slots")
    )


def _find_by_name(listings: list[Listing], name: str, revision: str) -> Listing | None:
    for listing in listings:
        if listing.name == name:
            return listing
    stems = {_stem(name), revision}  # A folder in the hub's cache is named for its commit.
    for listing in listings:
        if _stem(listing.name) in stems or (listing.source and _stem(listing.source) in stems):
            return listing
    return None


def _only_file(listings: list[Listing], name: str) -> Listing:
    """Take llama.cpp's one model, which is named after its file and so may be called anything."""
    listing = listings[0]
    if listing.program != LLAMA_CPP:
        advice = "If it is the same, give the server that name with --served-model-name."
        raise _another_model(listings, name, advice)
    untuned_names = {_TUNING_SUFFIX.sub("", _stem(spelling)) for spelling in (listing.name, name)}
    if len(listings) > 1 or len(untuned_names) == 1:
        advice = "If it is the same, give the server that name with --alias."
        raise _another_model(listings, name, advice)
    note(
        f"Warning: the server calls its model {_names(listings)}. psc compares its width and "
        f"tokeniser with those of {name}, but cannot see its weights."
    )
    return listing


def _stem(name: str) -> str:
    """The letters and digits of a model's name, without its owner, folder and format."""
    last_part = name.rstrip("/").rpartition("/")[2].lower()
    return re.sub(r"[\W_]", "", _FORMAT_SUFFIX.sub("", last_part))


def _names(listings: list[Listing]) -> str:
    return without_api_key(", ".join(listing.name for listing in listings))[:200]


def _another_model(listings: list[Listing], name: str, remark: str) -> PscError:
    return PscError(f"The server at --api-base runs {_names(listings)}, and not {name}.\n{remark}")
