"""A document through the model's own chat template."""

import re
from contextlib import suppress
from datetime import date
from functools import cached_property
from typing import Any

from psc_capture.text.literals import Literals
from psc_core import Document, PscError
from psc_core.kit import REASONING_FIELDS, Markers, Section, find_sections, first_line

# Llama's chat template prints today's date, which would make every day's prompts different.
_TEMPLATE_DATE = date(2024, 7, 26)
_TODAY = re.compile(r"""strftime_now\(\s*["']([^"']*)["']\s*\)""")
_THOUGHT, _SAID = "\U0010fff0", "\U0010fff1"
"""Stand in for a response's reasoning and its content, to find where the template puts them."""
_OPENS = re.compile(r"(?i)([<\[])([\w:]*(?:think|thought|reason)\w*)([>\]])")
_UNEVEN = (
    Markers("<|START_THINKING|>", "<|END_THINKING|>"),
    Markers("<|channel>thought", "<channel|>"),
    Markers(
        "<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"
    ),
)
"""Markers whose closing one cannot be told from the opening one."""


class Template:
    """Every text that it returns has the guards of `Literals` in it."""

    def __init__(self, tokenizer: Any, literals: Literals) -> None:
        self._tokenizer, self._literals = tokenizer, literals

    @cached_property
    def source(self) -> str:
        template = self._tokenizer.get_chat_template() if self._tokenizer.chat_template else ""
        return _TODAY.sub(lambda call: repr(_TEMPLATE_DATE.strftime(call[1])), template)

    @cached_property
    def markers(self) -> Markers | None:
        """Those in the template, or else among the tokeniser's added tokens."""
        for text in (self.source, " ".join(self._tokenizer.get_added_vocab())):
            even = (Markers(m[0], f"{m[1]}/{m[2]}{m[3]}") for m in _OPENS.finditer(text))
            for markers in (*even, *_UNEVEN):
                if markers.open in text and markers.close.partition(">")[0] in text:
                    return markers
        return None

    def _apply(self, document: Document, response: dict[str, str] | None = None) -> str:
        messages = list(map(self._guarded, document.messages)) + ([response] if response else [])
        if not self.source:
            return self._started("".join(f"{one['content']}\n\n" for one in messages))
        options = dict(document.template_options)
        try:
            return self._tokenizer.apply_chat_template(
                messages,
                tools=options.pop("tools", None),
                add_generation_prompt=not response,
                tokenize=False,
                chat_template=self.source,
                **options,
            )
        except Exception as error:  # A template is a program, and may raise anything.
            name = f"the document {document.id!r}" if document.id else "the prompt"
            raise PscError(f"The chat template refuses {name}: {first_line(error)}") from error

    def _guarded(self, message: dict[str, Any]) -> dict[str, Any]:
        if message["role"] != "assistant":
            return self._literals.guard(message)
        thought = message.get("reasoning_content")
        message = message | dict.fromkeys(REASONING_FIELDS if thought else (), thought)
        return self._literals.guard(message, spare=self.markers or ())

    def _started(self, text: str) -> str:
        """With one BOS in front, if this tokeniser puts one before plain text."""
        return self._automatic_bos + text.removeprefix(self._automatic_bos)

    @cached_property
    def _automatic_bos(self) -> str:
        adds = self._tokenizer("a").input_ids[0] == self._tokenizer.bos_token_id
        return self._tokenizer.bos_token if adds else ""

    def is_templated(self, document: Document) -> bool:
        """Whether the prompt says so, or opens as this template does and ends as it does too."""
        if document.templated or document.history is not None or not self._frame:
            return document.templated
        text = document.prompt.strip().removeprefix(self._automatic_bos).lstrip()
        return text.startswith(self._frame[0]) and self._frame[1] in text[-200:]

    @cached_property
    def _frame(self) -> tuple[str, str] | None:
        """The template's first word, and the first two that it puts after the user's text."""
        with suppress(PscError):
            before, _, after = self._apply(Document(prompt=_SAID)).partition(_SAID)
            first = re.match(r"\s*(<[^<>]+>|\[\w+]|\S+)", before.removeprefix(self._automatic_bos))
            if self.source and first and (last := re.match(r"\s*(\S+(\s+\S+)?)", after)):
                return first[1], last[1]
        return None

    def prompt(self, document: Document) -> str:
        """All before the response, as the model is given it to write from."""
        if self.is_templated(document):
            return self._started(document.prompt)
        return self._apply(document) if document.messages else self._started("")

    def whole(self, document: Document, markers: Markers) -> tuple[str, list[Section]]:
        """The text up to the response's end. The sections count characters without the guards."""
        prompt, bare = self.prompt(document), self._literals.unguard
        thought, said = (
            self._literals.guard(text, spare=markers)
            for text in (document.reasoning, self._literals.without_end(document.completion))
        )
        opened = prompt.rstrip().endswith(markers.open)
        if thought.strip() and not thought.lstrip().startswith(markers.open):
            lead, _, between = self._lead(document, prompt, True).partition(_THOUGHT)
            if between:
                start, end = len(bare(lead)), len(bare(lead + thought))
                sections = [Section("reasoning", start, end)]
                if not (said or document.finished):
                    return lead + thought, sections
                text = lead + thought.rstrip("\n") + between + said
                sections = [Section("reasoning", start, len(bare(lead + thought.rstrip("\n"))))]
                return text, [
                    *sections,
                    Section("answer", len(bare(text)) - len(bare(said)), len(bare(text))),
                ]
            thought = f"{markers.open}\n" * (not opened) + thought.lstrip("\n")
        if thought.strip() and (said or document.finished) and markers.close not in thought:
            thought = f"{thought.rstrip()}\n{markers.close}"
        response = f"{thought.rstrip()}\n\n{said}" if thought.strip() and said else thought + said
        if opened and response.lstrip().startswith(markers.open):
            response = (
                response.lstrip()
                .removeprefix(markers.open)
                .removeprefix("\n" * prompt.endswith("\n"))
            )
        space = response[: len(response) - len(response.lstrip())]
        lead = self._lead(document, prompt, False, space)
        # A template may put an empty block of reasoning before a response that seems to have none.
        if not lead or (lead[len(prompt) :].strip() and markers.open in response):
            lead = prompt + space
        start = len(bare(lead if lead[len(prompt) :].strip() else prompt))
        text = lead + response.lstrip()
        return text, find_sections(bare(text), start, markers)

    def _lead(self, document: Document, prompt: str, thinks: bool, space: str = "") -> str:
        """What the template puts before a response's content, if that goes on from the prompt.

        It does not in a template that opens the reasoning itself, and drops it once it is written.
        """
        if not self.source or self.is_templated(document):
            return ""
        response = {"role": "assistant", "content": space + _SAID}
        try:
            whole = self._apply(
                document, response | dict.fromkeys(REASONING_FIELDS * thinks, _THOUGHT)
            )
        except PscError:
            if not document.messages:
                raise
            return ""
        lead, found, _ = whole.partition(_SAID)
        return lead if found and (lead.startswith(prompt) or not document.messages) else ""
