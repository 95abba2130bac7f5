"""Prompts to start with. Those with the shortest responses come first."""

from typing import NamedTuple


class ExamplePrompt(NamedTuple):
    title: str
    prompt: str
    outcome: str
    """What is worth counting in its rollouts."""


EXAMPLES = (
    ExamplePrompt(
        "A trip",
        "Suggest three things to do in Paris, in a sentence each.",
        "mentions:Louvre",
    ),
    ExamplePrompt(
        "A choice",
        "Should I get a cat or a dog? Answer in four sentences.",
        "mentions:dog",
    ),
    ExamplePrompt(
        "A word problem",
        "Tom has 12 apples and eats 5. How many are left? Explain briefly.",
        "answer",
    ),
)
