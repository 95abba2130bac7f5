"""The chat templates that can stand in for a model's own: psc's, the tokeniser's, or a file."""

import hashlib
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from psc_core.base.errors import PscError, first_line

_SHIPPED_FOLDER = Path(__file__).with_name("templates")


@cache
def shipped_templates() -> Mapping[str, str]:
    """The text of each template that comes with psc, by its name."""
    files = sorted(_SHIPPED_FOLDER.glob("*.jinja"))
    return {file.stem: file.read_text("utf-8") for file in files}


def is_template_text(choice: str) -> bool:
    """Whether a choice of template is Jinja itself, as an output records it."""
    return "{%" in choice or "{{" in choice


def template_text(choice: str, of_tokenizer: Mapping[str, str]) -> str:
    """The Jinja text that `--chat-template` names. `of_tokenizer` are the model's named ones."""
    if is_template_text(choice):
        return choice
    named = {**shipped_templates(), **of_tokenizer}
    if choice in named:
        return named[choice]
    try:
        text = Path(choice).read_text("utf-8-sig")
    except (OSError, ValueError) as error:
        raise PscError(
            f"Cannot read --chat-template {choice}: {first_line(error)}\n"
            f"Name a Jinja file, or one of {', '.join(named)}."
        ) from None
    if Path(choice).suffix == ".json" or not is_template_text(text):
        raise PscError(
            f"--chat-template {choice} is no Jinja file. Save the template's text as one."
        )
    return text


def template_name(text: str) -> str:
    """What a message calls a template: its name if psc ships it, or else the start of its hash."""
    for name, shipped in shipped_templates().items():
        if text == shipped:
            return name
    return hashlib.sha256(text.encode()).hexdigest()[:12]
