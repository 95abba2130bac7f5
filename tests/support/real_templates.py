"""The chat templates of the main model families, as the installed `trl` wheel ships them."""

import re
from functools import cache
from importlib.metadata import distribution
from pathlib import Path

from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast

from psc_capture.text.tokenizer import Tokenization
from support import tiny

_FOLDER = Path(distribution("trl").locate_file("trl/chat_templates"))
NAMES = sorted(file.stem for file in _FOLDER.glob("*.jinja"))
_SPECIAL = re.compile(
    r"<[|\uff5c][\w\u2581]+[|\uff5c]?>|<\w+\|>|<(?:start|end)_of_\w+>|\[/?[A-Z_]{4,}]"
)


@cache
def _bare_tokenizer():
    return tiny.tokenizer(bos=False).backend_tokenizer.to_str()


def tokenizer(name):
    """A tiny tokeniser with a real template, whose control tokens are special as in its model."""
    source = (_FOLDER / f"{name}.jinja").read_text("utf-8")
    words = PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(_bare_tokenizer()),
        chat_template=source,
        bos_token="<s>",
        eos_token="</s>",
    )
    words.add_tokens(sorted(set(_SPECIAL.findall(source))), special_tokens=True)
    if "</think>" in source:
        words.add_tokens(["<think>", "</think>"])
    return words


@cache
def words_of(name):
    return Tokenization(tokenizer(name), 10**6)
