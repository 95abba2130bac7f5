"""Finds few-shot examples: the exchanges that open many conversations on other questions."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

from psc_core.corpus.groups import prompt_key
from psc_core.corpus.messages import Message
from psc_core.io.digests import digest

_FEWEST_SHARERS = 5
_MANY_SHARERS = 25
_LARGE_SHARE = 0.25
_FEWEST_VARIED_SHOTS = 2
"""One shared exchange before each last question may as well be a conversation that branches."""
_MOST_CONVERSATIONS = 0.75

_Questions = tuple[str, ...]
"""Identifies a conversation, by the `prompt_key` of each message of the user."""


@dataclass(frozen=True, slots=True)
class Outline:
    """A conversation as hashes. An exchange is a user's message, with all before the next one."""

    questions: tuple[str, ...]
    """The `prompt_key` of each message of the user."""
    exchanges: tuple[str, ...]
    """A hash of each exchange but the last."""
    responses: tuple[int, ...]
    """How many responses come before each message of the user."""

    @classmethod
    def of(cls, messages: Sequence[Message]) -> Self:
        starts = []
        responses = []
        responses_so_far = 0
        for index, message in enumerate(messages):
            if message["role"] == "user":
                starts.append(index)
                responses.append(responses_so_far)
            elif message["role"] == "assistant":
                responses_so_far += 1
        questions = [prompt_key(messages[start]["content"]) for start in starts]
        exchanges = [
            digest([(message["role"], message["content"]) for message in messages[start:end]])
            for start, end in pairwise(starts)
        ]
        return cls(tuple(questions), tuple(exchanges), tuple(responses))


def is_widely_shared(sharers: int, total: int) -> bool:
    """Whether so many of all conversations have something that it is their setting, not a topic."""
    return sharers >= _MANY_SHARERS or sharers >= max(_FEWEST_SHARERS, _LARGE_SHARE * total)


def count_shots(outlines: Sequence[Outline], given_groups: Sequence[str]) -> list[int]:
    """How many of each conversation's first exchanges are few-shot examples.

    `given_groups` has, for each, the name of the user's group, or else its id.
    """
    shots = _widely_shared_exchanges(outlines) - _kept_together(outlines, given_groups)
    counts = []
    for outline in outlines:
        count = 0
        while count < len(outline.exchanges) and outline.exchanges[count] in shots:
            count += 1
        counts.append(count)
    return counts


def _whole_conversations(outlines: Sequence[Outline]) -> set[_Questions]:
    """Return each conversation's questions. Rows that log one turn by turn count as the longest."""
    # In sorted order, a conversation's earlier turns come just before those that go on from them.
    in_order = sorted({outline.questions for outline in outlines})
    return {
        questions
        for questions, following in pairwise([*in_order, ()])
        if following[: len(questions)] != questions
    }


def _widely_shared_exchanges(outlines: Sequence[Outline]) -> set[str]:
    """Return the exchanges that enough conversations use as a shot."""
    conversations = _whole_conversations(outlines)
    whole_outlines = {outline for outline in outlines if outline.questions in conversations}
    sharers = _count_sharers(whole_outlines, conversations)
    repeated = {exchange for exchange, count in sharers.items() if count > 1}
    if _is_few_shot_corpus(whole_outlines, repeated):
        return repeated
    return {
        exchange for exchange in repeated if is_widely_shared(sharers[exchange], len(conversations))
    }


def _count_sharers(outlines: set[Outline], conversations: set[_Questions]) -> Counter[str]:
    """Count, for each exchange, the conversations that go on from it to a rarer question.

    A shot is followed by the conversation's own question, which few others ask. An exchange that
    only stock follow-ups come after, such as "Are you sure?", is no shot, and counts 0.
    """
    askers = Counter(question for questions in conversations for question in set(questions))

    # By exchange and conversation, how many conversations ask the rarest of the later questions.
    fewest_askers: dict[str, dict[_Questions, int]] = defaultdict(dict)
    for outline in outlines:
        fewest = len(conversations)
        for index in reversed(range(len(outline.exchanges))):
            next_question = outline.questions[index + 1]
            fewest = min(fewest, askers[next_question])
            fewest_askers[outline.exchanges[index]][outline.questions] = fewest

    sharers = Counter[str]()
    for exchange, by_conversation in fewest_askers.items():
        conversations_with_exchange = len(by_conversation)
        for fewest in by_conversation.values():
            if fewest < conversations_with_exchange:
                sharers[exchange] += 1
    return sharers


def _is_few_shot_corpus(outlines: set[Outline], repeated: set[str]) -> bool:
    """Whether most conversations are several repeated exchanges, and then one last question.

    Shots that are drawn from a large pool, or chosen by subject, each stand in only a few.
    """
    few_shot = sum(
        len(outline.exchanges) >= _FEWEST_VARIED_SHOTS and repeated.issuperset(outline.exchanges)
        for outline in outlines
    )
    return few_shot >= max(_FEWEST_SHARERS, _MOST_CONVERSATIONS * len(outlines))


def _kept_together(outlines: Sequence[Outline], given_groups: Sequence[str]) -> set[str]:
    """The exchanges that stand in only one of the user's groups."""
    groups_of_exchange = defaultdict(set)
    for outline, group in zip(outlines, given_groups, strict=True):
        for exchange in outline.exchanges:
            groups_of_exchange[exchange].add(group)
    return {exchange for exchange, groups in groups_of_exchange.items() if len(groups) == 1}
