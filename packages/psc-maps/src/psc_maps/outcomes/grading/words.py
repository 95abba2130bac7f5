"""Grades an answer in words: a choice's letter, yes or no, or a name or phrase."""

import unicodedata

import regex

from psc_core import internal
from psc_maps.outcomes.grading.statements import Statement, statements, without_markup

_ENDING = 4000
"""An answer that is not marked is sought in this many of a response's last characters."""

_LETTER = (
    r"(?:[([](?P<letter>[A-Ja-j])[)\]]"
    r"|(?<![\p{Latin}\d'\u2019-]|\w\.)(?P<letter>[A-J])(?![\p{Latin}\d'\u2019+#-]|\.\w)"
    r"(?!\)? is (?:wrong|incorrect|not)\b)"
    # The article and the pronoun are no choices.
    r"(?!(?<=I) (?!is\b)\p{Ll}|(?<=(?:^|[.!?:]\s+|\n)A) (?!(?:is|or|and|because)\b)\p{L}))"
)
_LETTERS = regex.compile(rf"(?<!\b(?:not|than|nor) (?:option |choice )?\(?){_LETTER}")
_OPENING_LETTER = regex.compile(
    rf"\s*(?i:(?:option|choice|letter) )?(?:{_LETTER}|(?P<letter>[a-j])(?=[).:,]|$))"
    r"(?P<second>\)?(?:,? (?:or|and) |, ?|/)\(?[A-J](?![\w']| \p{Ll}))?"
)
_LISTED_LETTER = regex.compile(r"^[-\s]*\(?([A-J])[).:]\s", regex.M)
_PICKED_LETTER = regex.compile(
    rf"(?i:\b(?:choose|chose|pick|select|go with|I(?:'d| would) say) (?:option |choice )?){_LETTER}"
    rf"|{_LETTER}\)? is (?:the )?(?:correct|right|best|answer)\b"
)
_NAMED_LETTER = regex.compile(
    r"(?<!\b(?:not|than|nor) )(?:\b(?i:option|choice) \(?(?P<letter>[A-J])\b|\((?P<letter>[A-J])\))"
    r"(?!\)? is (?:wrong|incorrect|not)\b)"
)
"""A letter that is surely a choice, as that of vitamin A is not."""
_SENTENCE_END = regex.compile(r"(?<=[.!?])\s+|[\n\u3002]")

_TRUTH = regex.compile(
    r"(?P<negation>\bnot |n['\u2019]t )?"
    r"\b(?P<word>yes|true|false|no(?![ -](?!(?:it|they|he|she|there|you|because|since|as)\b)\w))\b"
    r"(?! or\b| and no\b(?! \w))(?<!\bor \w+|\byes and no)",
    regex.I,
)

_TOKEN = regex.compile(rf"\d+(?:[.,]\d+)+|(?:{internal.WORD})(?:\+\+|#)?", regex.V1)
_ARTICLES = ("a", "an", "the")


def is_right_choice(letter: str, response: str) -> bool:
    return chosen_letter(response) == letter.upper()


def chosen_letter(response: str) -> str | None:
    """Return the one letter that a response picks. Naming several at once picks none."""
    for statement in statements(response):
        text = without_markup(statement.text)
        opening = _OPENING_LETTER.match(text)
        if opening:
            return None if opening["second"] else opening["letter"].upper()
        if statement.enclosed or _LETTERS.search(text):
            return _only_letter(text)

    text = without_markup(response[-_ENDING:])
    picks = list(_PICKED_LETTER.finditer(text))
    if picks:
        return picks[-1]["letter"].upper()
    lists_the_choices = len(set(_LISTED_LETTER.findall(text))) > 1
    opening = _OPENING_LETTER.match(text)
    if opening and not lists_the_choices:
        return None if opening["second"] else opening["letter"].upper()
    if lists_the_choices:
        text = "\n".join(line for line in text.splitlines() if not _LISTED_LETTER.match(line))
    for sentence in reversed(_SENTENCE_END.split(text)):
        if _LETTERS.search(sentence):
            return _only_letter(sentence)
    return None


def _only_letter(text: str) -> str | None:
    letters = {match["letter"].upper() for match in _LETTERS.finditer(text)}
    if len(letters) > 1 and not regex.search(r"\b(?:and|or)\b", text):
        letters = {match["letter"] for match in _NAMED_LETTER.finditer(text)}
    return letters.pop() if len(letters) == 1 else None


def is_right_truth(truth: bool, response: str) -> bool:
    return stated_truth(response) == truth


def opens_with_truth(text: str) -> bool:
    return bool(_TRUTH.match(text))


def stated_truth(response: str) -> bool | None:
    """Return the marked yes or no, or else the one that opens the response, or else the last."""
    for statement in statements(response):
        text = without_markup(statement.text)
        said = _TRUTH.search(text)
        if said:
            return _truth_of(said)
    text = without_markup(response)
    said = _TRUTH.match(text)
    if not said:
        mentions = list(_TRUTH.finditer(text[-_ENDING:]))
        # "It is true that they look alike" concedes a point, if anything else gives an answer.
        answers = [word for word in mentions if not word.string.startswith(" that", word.end())]
        said = (answers or mentions)[-1] if mentions else None
    return _truth_of(said) if said else None


def _truth_of(said: regex.Match[str]) -> bool:
    affirms = said["word"].lower() in ("yes", "true")
    return not affirms if said["negation"] else affirms


def is_right_phrase(phrase: str, response: str) -> bool:
    """Return whether the phrase stands in the marked answer, or anywhere if none is marked.

    Case, accents, punctuation and articles do not count, and a phrase after "not" is denied.
    A marked answer that offers the phrase "or" another is a hedge.
    """
    statement = deciding_statement(response)
    stated = statement.text if statement else response
    text = without_markup(stated)
    phrase = without_markup(phrase)
    if text.casefold() == phrase.casefold():
        return True
    # US and WHO are not the words "us" and "who".
    keep_case = phrase.isupper() and len(phrase) <= 3
    wanted, said = _words(phrase, keep_case), _words(text, keep_case)
    if not wanted:
        return phrase in text
    without_articles = [word for word in wanted if word not in _ARTICLES]
    if wanted[-1] == "a":  # A last A is a letter, as in vitamin A.
        wanted = wanted[1:] if wanted[0] == "the" else wanted
    elif without_articles:
        wanted = without_articles
        said = [word for word in said if word not in _ARTICLES]
    pattern = rf"(?<! (?:not|neither|nor|(?:is|was)n t)) {regex.escape(' '.join(wanted))} "
    # After a comma or a bracket, "or" gives another name for the same thing.
    if stated != response and regex.search(r"\w or ", text):
        pattern = rf"(?<! or){pattern}(?!or )"
    return bool(regex.search(pattern, f" {' '.join(said)} "))


def phrase_spelling(phrase: str) -> str:
    """Return a phrase without what does not count: case, accents, punctuation and articles."""
    phrase = without_markup(phrase)
    letters = phrase.replace(".", "")
    said = _words(phrase, keep_case=letters.isupper() and len(letters) <= 3)
    spelling = regex.sub(r"\b(?:a|an|the) (?!or |and )", "", " ".join(said)) or phrase
    spelling = regex.sub(r"(?<=\p{Han}) (?=\p{Han})", "", spelling)
    joiner = regex.search(r"(?<=\d)[-/:\u2013](?=\d)", phrase)
    if joiner:  # As in a date or a time.
        return regex.sub(r"(?<=\d) (?=\d)", ":" if joiner[0] == ":" else "-", spelling)
    return spelling


def deciding_statement(response: str) -> Statement | None:
    """Return the part of a response that states its answer, if any is marked.

    After a box, a sentence about the answer is a remark, unless it is as short as a name.
    """
    marked = statements(response)
    has_enclosed = any(statement.enclosed for statement in marked)
    for statement in marked:
        if statement.enclosed or not has_enclosed or len(statement.text.split()) <= 3:
            return statement
    return None


def _words(text: str, keep_case: bool) -> list[str]:
    decomposed = unicodedata.normalize("NFKD", text)
    text = unicodedata.normalize("NFC", regex.sub(r"(?<=\p{Latin})\p{M}+", "", decomposed))
    # U.S.A. is USA, J. K. is JK, and p.m. is pm.
    text = regex.sub(r"(?<=\b\p{L})\.(?=\p{L}\b)|(?<=\b\p{Lu})\. (?=\p{Lu}\.)", "", text)
    text = regex.sub(r"(?<=\d),(?=\d{3}\b)", "", text).replace("&", " and ")
    return _TOKEN.findall(text if keep_case else text.casefold())
