"""`--hide`: a document's examples as they are for someone who may not see a part of its text."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby, pairwise

from psc_capture.opponents.headers import Headers, header_pattern
from psc_capture.opponents.hidden_spans import ReasoningFinder, Span, SystemFinder, prompt_span
from psc_capture.text.encoder import Encoder
from psc_capture.text.literals import Literals
from psc_capture.text.tokenizer import Tokenization
from psc_core import Example, PscError, Store

_MASK = "\U0010ffe4"
"""A private character, in place of the first of a spelling that is no special token."""
_WORD = re.compile(r"\w")


class _Cuts:
    """The stretches that are cut out of one text, and where its other characters then lie."""

    def __init__(self, spans: Iterable[Span]) -> None:
        self.spans: list[Span] = []
        for span in sorted(span for span in spans if span.start < span.end):
            if self.spans and span.start <= self.spans[-1].end:
                self.spans[-1] = Span(self.spans[-1].start, max(self.spans[-1].end, span.end))
            else:
                self.spans.append(span)

    def moved(self, position: int) -> int:
        """How many visible characters come before a position."""
        cut = sum(min(end, position) - start for start, end in self.spans if start < position)
        return position - cut

    def touch(self, span: Span) -> bool:
        """Whether any character of the span is cut."""
        return self.moved(span.end) - self.moved(span.start) < span.end - span.start

    def visible(self, text: str) -> str:
        starts = [0, *(span.end for span in self.spans)]
        ends = [*(span.start for span in self.spans), len(text)]
        return "".join(text[start:end] for start, end in zip(starts, ends, strict=True))


class Hider:
    """Takes the system messages or the reasoning out of a store's documents, in their order."""

    def __init__(self, hide: str, tokenization: Tokenization, store: Store) -> None:
        self._hide = hide
        self._store = store
        self._tokenization = tokenization
        self._literals = Literals(tokenization.tokenizer)
        self._encoder = Encoder(self._literals)
        bos = tokenization.tokenizer.bos_token
        self._headers = Headers(tokenization.template, tokenization.markers, bos)
        named_markers = tokenization.markers_for(store.division.markers)
        self._markers = list(dict.fromkeys([named_markers, tokenization.markers]))
        self._finder: SystemFinder | ReasoningFinder
        if hide == "system":
            self._finder = SystemFinder(self._headers, store.manifest.settings.get("system"))
        else:
            self._finder = ReasoningFinder(self._headers, self._markers)

    def _cuts(self, first: Example) -> _Cuts:
        return _Cuts(self._finder.spans(first, self._masked(first)))

    def require_something_to_hide(self, documents: Iterable[list[Example]]) -> None:
        for examples in documents:
            first = examples[0]
            cuts = self._cuts(first)
            if any(self._lines(first.text[start:end]) for start, end in cuts.spans):
                return
        what = "a system message" if self._hide == "system" else "reasoning"
        advice = "" if self._hide == "system" else ", or capture it again with its --markers"
        raise PscError(
            f"--hide {self._hide} has nothing to hide: no document of {self._store.path} has "
            f"{what}. Leave it out{advice}."
        )

    def passage_in(self, other_text: str, examples: list[Example]) -> str | None:
        """Return a line of a document's hidden text that another text holds, if there is one."""
        first = examples[0]
        cuts = self._cuts(first)
        visible = cuts.visible(first.text[: examples[-1].seen])
        for start, end in cuts.spans:
            passage = first.text[start:end]
            if self._hide == "system":
                passage = self._headers.without_template_text(passage)
            for line in self._lines(passage):
                if other_text.count(line) > visible.count(line):
                    return line
        return None

    def _lines(self, passage: str) -> list[str]:
        """The lines of a hidden passage that have words, without markers and special tokens."""
        for markers in self._markers:
            for spelling in markers.spellings:
                passage = passage.replace(spelling, "\n")
        lines = self._literals.pattern.sub("\n", passage).splitlines()
        return [line.strip() for line in lines if _WORD.search(line)]

    def visible(self, examples: list[Example]) -> list[Example]:
        """Return one document's examples, in which nothing depends on the hidden text.

        A boundary inside the hidden text moves to where that began. The references stay as they
        are, since no reader is given them.
        """
        first = examples[0]
        masked = self._masked(first)
        cuts = _Cuts(self._finder.spans(first, masked))
        text = cuts.visible(first.text)
        seen_lengths = [cuts.moved(example.seen) for example in examples]
        tokens, ends = self._tokenize(text, cuts.visible(masked), seen_lengths)
        sections = [
            section._replace(start=cuts.moved(section.start), end=cuts.moved(section.end))
            for section in first.sections
        ]
        sections = [section for section in sections if section.start < section.end]
        calls = [
            call._replace(start=cuts.moved(call.start), end=cuts.moved(call.end))
            for call in first.calls
        ]
        prompt = self._visible_prompt(first, cuts, text)

        visible_examples = []
        previous = prompt
        visible_units = 0
        for example, seen in zip(examples, seen_lengths, strict=True):
            unit = _unit_span(example)
            unit_start, unit_end = cuts.moved(unit.start), cuts.moved(unit.end)
            position = max(0, bisect_right(ends, seen) - 1)
            visible_examples.append(
                replace(
                    example,
                    text=text,
                    tokens=tokens,
                    token_ends=ends,
                    sections=sections,
                    calls=calls,
                    prompt=prompt,
                    previous=previous,
                    paragraph=visible_units,
                    seen=seen,
                    position=position,
                    end=max(position + 1, bisect_right(ends, unit_end)),
                )
            )
            if unit_start < unit_end:
                previous = text[unit_start:unit_end]
                visible_units += 1
        return visible_examples

    def _visible_prompt(self, first: Example, cuts: _Cuts, text: str) -> str:
        """Return the prompt without hidden text, which one saved with its template may hold."""
        span = prompt_span(first)
        if span is None or not cuts.touch(span):
            return first.prompt
        is_templated = header_pattern(self._headers.user).search(first.prompt)
        if self._hide == "system" and not is_templated:
            raise PscError(
                f"--hide system cannot tell the system message of the document {first.document!r} "
                "from its prompt. Leave --hide out, or leave such documents out of the store."
            )
        return text[cuts.moved(span.start) : cuts.moved(span.end)]

    def _masked(self, first: Example) -> str:
        """The text, with a mask on each spelling of a special token that the model read as text."""
        spellings = list(self._literals.pattern.finditer(first.text))
        special = self._literals.special_tokens
        if len(spellings) == sum(token in special for token in first.tokens):
            return first.text
        characters = list(first.text)
        for spelling, is_special in zip(spellings, self._are_special(first.tokens), strict=False):
            if not is_special:
                characters[spelling.start()] = _MASK
        return "".join(characters)

    def _are_special(self, tokens: Sequence[int]) -> Iterator[bool]:
        """For each spelling of a special token in the tokens' text, whether it is that token."""
        for is_special, run in groupby(tokens, self._literals.special_tokens.__contains__):
            if is_special:
                yield from (True for _ in run)
            else:
                text = self._tokenization.detokenize(list(run))
                yield from (False for _ in self._literals.pattern.finditer(text))

    def _tokenize(
        self, text: str, masked: str, seen_lengths: list[int]
    ) -> tuple[list[int], list[int]]:
        """The tokens of the visible text and their ends, with a token's end at every boundary.

        The stored tokens would not do: those beside the hidden text depend on how it ends.
        """

        def guarded(start: int, end: int) -> str:
            masks = [start + mask.start() + 1 for mask in re.finditer(_MASK, masked[start:end])]
            return Literals.join_guarded(text[a:b] for a, b in pairwise([start, *masks, end]))

        whole = self._encoder.encode(guarded(0, len(text)))
        inside_tokens = sorted(set(seen_lengths) - set(whole.ends) - {0})
        if not inside_tokens:
            return whole.tokens, whole.ends
        tokens: list[int] = []
        ends: list[int] = []
        for start, end in pairwise([0, *inside_tokens, len(text)]):
            piece = self._encoder.encode(guarded(start, end))
            tokens += piece.tokens
            ends += [start + piece_end for piece_end in piece.ends]
        return tokens, ends


def _unit_span(example: Example) -> Span:
    """Where an example's reference stands in its text. It is empty if the text lacks it."""
    start = example.text.find(example.reference, example.seen)
    if start < 0:
        return Span(example.seen, example.seen)
    return Span(start, start + len(example.reference))
