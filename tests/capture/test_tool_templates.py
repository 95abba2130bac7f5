"""Tool calls under the real chat templates of the main model families."""

import json
from contextlib import suppress

import pytest

from psc_core import Division, Document, PscError
from psc_core.internal import Draft, TokenText, tokens_before
from support import real_templates
from support.real_templates import words_of

SCHEMA = {"type": "object", "properties": {"port": {"type": "string", "description": "Where."}}}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "Looks.", "parameters": SCHEMA}}
    for name in ("tide_table", "fog_watch")
]
ASKED = [{"role": "user", "content": "Tides?"}]
WORDS = "One moment.\n\nI will look."
EVERYTHING = Division(section="all")


def call(name, port):
    function = {"name": name, "arguments": {"port": port}}
    return {"id": name[:9], "type": "function", "function": function}


TIDE = call("tide_table", "Hull. Or (near it},\n\nit's Goole")
FOG = call("fog_watch", "Leith")
ANSWERED = [
    *ASKED,
    {"role": "assistant", "content": "", "tool_calls": [FOG]},
    {"role": "tool", "tool_call_id": FOG["id"], "name": "fog_watch", "content": "none at all"},
]


def by_transformers(words, messages, **options):
    """The template's own renderings, for each form in which it takes a message with calls."""
    texts = []
    for as_text, no_content in ((False, ""), (True, ""), (True, None)):
        given = json.loads(json.dumps(messages))
        for message in given:
            for each in message.get("tool_calls", []):
                message["content"] = message["content"] or no_content
                if as_text:
                    each["function"]["arguments"] = json.dumps(each["function"]["arguments"])
        with suppress(Exception):
            texts.append(
                words.tokenizer.apply_chat_template(
                    given, tokenize=False, chat_template=words.template.source, **options
                )
            )
    return texts


def live_boundaries(words, tokenized, prompt_length):
    """The boundaries that a `Draft` shows while the response's tokens arrive one by one."""
    opening = words.detokenize(tokenized.tokens[:prompt_length])
    draft = Draft(opening, EVERYTHING, words.markers, words.call_format)
    written = TokenText(words.detokenize)
    positions = set()
    for token in tokenized.tokens[prompt_length:]:
        written.add(token)
        for piece in draft.pieces(written.complete_text, written.ends):
            positions.add(prompt_length + tokens_before(piece, written.ends) - 1)
    return sorted(positions)


def check_response(words, history, response, options):
    """Whether psc takes the response. If it does, it must be the template's, and rightly cut."""
    calls = response["tool_calls"]
    names = [each["function"]["name"] for each in calls]
    context = {"prompt": "Tides?", "history": history, "template_options": options}
    thought = response.get("reasoning_content", "")
    document = Document(
        **context, completion=response["content"], reasoning=thought, tool_calls=calls
    )
    try:
        tokenized = words.tokenize_document(document, EVERYTHING)
    except PscError as error:
        if "--chat-template" not in str(error):
            raise
        return False
    text = tokenized.text
    assert words.detokenize(tokenized.tokens) == text
    assert [each.name for each in tokenized.calls] == names
    references = {boundary.reference: boundary for boundary in tokenized.boundaries}
    for each, given in zip(tokenized.calls, calls, strict=True):
        unit = text[each.start : each.end]
        assert each.name in unit
        assert given["function"]["arguments"]["port"][-5:] in unit
        assert references[unit].section == "answer"
        assert references[unit].seen <= each.start
    others = set(references) - {text[each.start : each.end] for each in tokenized.calls}
    said = [] if "words beside" in str(tokenized.remarks) else response["content"].split("\n\n")
    assert others == {*said, thought} - {""}

    # The text is the template's, or else the model's prompt and then the template's calls.
    prompt = words.detokenize(words.tokenize_prompt(Document(**context)))
    assert prompt in by_transformers(words, history, add_generation_prompt=True, **options)
    message = response | dict.fromkeys(("reasoning", "thinking") if thought else (), thought)
    theirs = by_transformers(words, [*history, message], **options)
    ours = text.rpartition("Tides?")[2]
    if not any(whole.rpartition("Tides?")[2].startswith(ours) for whole in theirs):
        theirs += by_transformers(words, [*ASKED, response | {"reasoning_content": ""}], **options)
        assert text.startswith(prompt) or "thinking is on" in str(tokenized.remarks)
        assert any(text[tokenized.calls[0].start :].strip() in whole for whole in theirs)
    adds_a_header = "<|turn>" in text[len(prompt) :]  # Which no model would write.
    if not text.startswith(prompt) or adds_a_header:
        return True

    # The model's raw text, and its ids, give the same calls and boundaries, stored or live.
    length = len(words.tokenize_prompt(Document(**context)))
    ids = {"prompt_ids": tokenized.tokens[:length], "completion_ids": tokenized.tokens[length:]}
    raw = Document(**context, completion=text[len(prompt) :])
    parsed = document.model_copy(update={**ids, "completion": "\n\n".join(said)})
    for same in (raw, raw.model_copy(update=ids), parsed):
        again = words.tokenize_document(same, EVERYTHING)
        assert (again.tokens, again.calls) == (tokenized.tokens, tokenized.calls)
        assert again.boundaries == tokenized.boundaries
        assert "do not spell" not in str(again.remarks)
    if history is ASKED:
        stored = [boundary.position for boundary in tokenized.boundaries]
        assert live_boundaries(words, tokenized, length) == stored
    return True


@pytest.mark.parametrize("name", real_templates.NAMES)
def test_calls_are_the_templates_own_text_with_a_boundary_before_each_or_are_refused(name):
    words = words_of(name)
    bare = {"role": "assistant", "content": "", "tool_calls": [TIDE]}
    parallel = bare | {"content": WORDS, "tool_calls": [TIDE, FOG]}
    thinking = bare | {"reasoning_content": "The table will say."}

    is_written = any("tide_table" in text for text in by_transformers(words, [*ASKED, bare]))
    assert check_response(words, ASKED, bare, {}) == is_written
    assert (words.call_format is not None) == is_written
    if not is_written:
        with pytest.raises(PscError, match="--chat-template"):
            words.render(Document(history=ANSWERED, completion="No fog."))
        return
    if name.endswith("_training"):  # It is a copy of another, with marks for a trainer's loss.
        return
    both_written = any("fog_watch" in text for text in by_transformers(words, [*ASKED, parallel]))
    assert check_response(words, ASKED, parallel, {}) == both_written
    shows_tools = any("Looks." in text for text in by_transformers(words, ASKED, tools=TOOLS))
    assert check_response(words, ANSWERED, thinking, {"tools": TOOLS}) == shows_tools

    after_result = words.tokenize_document(Document(history=ANSWERED, completion="No fog."))
    assert [boundary.reference for boundary in after_result.boundaries] == ["No fog."]
    prompts = by_transformers(words, ANSWERED, add_generation_prompt=True)
    wholes = by_transformers(words, [*ANSWERED, {"role": "assistant", "content": "No fog."}])
    following = [whole for whole in wholes if whole.startswith(tuple(prompts))]
    if following:
        assert any(whole.startswith(after_result.text) for whole in following)
    else:
        assert after_result.text.removesuffix("No fog.") in prompts or any(
            after_result.text.rpartition("none at all")[2] in whole for whole in wholes
        )
