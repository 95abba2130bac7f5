"""The white space at the two ends of a text."""


def leading_space(text: str) -> str:
    return text[: len(text) - len(text.lstrip())]


def trailing_space(text: str) -> str:
    return text[len(text.rstrip()) :]


def without_leading(space: str, text: str) -> str:
    """The text without as much of `space` as it starts with."""
    while space and not text.startswith(space):
        space = space[:-1]
    return text.removeprefix(space)


def without_trailing(space: str, text: str) -> str:
    """The text without as much of `space` as it ends with."""
    while space and not text.endswith(space):
        space = space[1:]
    return text.removesuffix(space)
