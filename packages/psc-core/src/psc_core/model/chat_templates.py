"""The chat templates that can stand in for a model's own: psc's, the tokeniser's, or a file."""

import hashlib
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from psc_core.base.dependencies import depends_on
from psc_core.base.errors import PscError, first_line

_SHIPPED_FOLDER = Path(__file__).with_name("templates")
_THEN_THE_MODELS = "{#- The model's own template follows. -#}\n"
"""The last line of a template that only prepares the messages for the model's own."""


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
        return _completed(named[choice], of_tokenizer)
    depends_on("path", choice)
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


def _completed(text: str, of_tokenizer: Mapping[str, str]) -> str:
    if not text.endswith(_THEN_THE_MODELS):
        return text
    if "default" not in of_tokenizer:
        raise PscError(f"--chat-template {template_name(text)} needs a model with a template.")
    return text + of_tokenizer["default"]


def template_name(text: str) -> str:
    """What a message calls a template: its name if psc ships it, or else the start of its hash."""
    for name, shipped in shipped_templates().items():
        if text == shipped or (shipped.endswith(_THEN_THE_MODELS) and text.startswith(shipped)):
            return name
    return hashlib.sha256(text.encode()).hexdigest()[:12]
