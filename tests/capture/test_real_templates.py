"""Responses under the real chat templates of the main model families."""

from contextlib import suppress

import pytest
from jinja2 import TemplateError

from psc_capture.text.tokenizer import Tokenization
from psc_core import Division, Document, PscError
from psc_core.model.boundaries import find_boundaries
from support import real_templates
from support.real_templates import words_of

THOUGHTS = "The moon pulls.\n\nSo it is twice."
SAID = "Twice a day.\n\nAsk again."
REASONING = [("reasoning", "The moon pulls."), ("reasoning", "So it is twice.")]
ANSWER = [("answer", "Twice a day."), ("answer", "Ask again.")]
ONE_TURN = [{"role": "user", "content": "Tides?"}]
SEVERAL_TURNS = [
    {"role": "user", "content": "Fog?"},
    {"role": "assistant", "content": "At dawn.", "reasoning_content": "It is cold then."},
    {"role": "user", "content": "Gulls?"},
    {"role": "assistant", "content": "On the cliff."},
    *ONE_TURN,
]


def units(words, document):
    rendering = words.render(document)
    assert words.detokenize(rendering.tokens) == rendering.text
    tokenized = find_boundaries(rendering, Division(section="all"), document.finished)
    return [(boundary.section, boundary.reference) for boundary in tokenized.boundaries]


def by_transformers(words, messages, **options):
    """The template's own rendering, with the content in parts if the template prints no other."""
    in_parts = [m | {"content": [{"type": "text", "text": m["content"]}]} for m in messages]
    for form in (messages, in_parts):
        with suppress(TemplateError):
            text = words.tokenizer.apply_chat_template(
                form, tokenize=False, chat_template=words.template.source, **options
            )
            if messages[0]["content"] in text:
                return text
    raise AssertionError(messages)


def inline(markers, thoughts, said):
    after_open, before_close, after_close = markers.spacing
    trace = markers.open + after_open + thoughts
    if said is None:
        return trace
    return trace + before_close + markers.close + after_close + markers.answer_header + said


def check_one_history(words, history):
    def document(**response):
        return Document(prompt="Tides?", history=history, **response)

    prompt = by_transformers(words, history, add_generation_prompt=True)
    assert words.detokenize(words.tokenize_prompt(document())) == prompt

    absent = document(completion=SAID)
    in_field = document(reasoning=THOUGHTS, completion=SAID)
    in_text = document(completion=inline(words.markers, THOUGHTS, SAID))
    in_think_tags = document(completion=f"<think>\n{THOUGHTS}\n</think>\n\n{SAID}")
    from_a_server = document(reasoning=f"\n{THOUGHTS}\n", completion=f"\n\n{SAID}")
    assert units(words, absent) == ANSWER
    for whole in (in_field, in_text, in_think_tags, from_a_server):
        assert units(words, whole) == REASONING + ANSWER
        assert "\n\n\n" not in words.render(whole).text.rpartition("Tides?")[2]
    assert units(words, document(reasoning=THOUGHTS, finished=False)) == REASONING[:1]
    assert units(words, document(completion=inline(words.markers, THOUGHTS, None))) == REASONING[:1]

    # The response stands as the template writes it, or else straight after the model's prompt.
    fields = dict.fromkeys(("reasoning_content", "reasoning", "thinking"), THOUGHTS)
    for ours, extra in ((absent, {}), (in_field, fields)):
        theirs = by_transformers(words, [*history, {"role": "assistant", "content": SAID, **extra}])
        text = words.render(ours).text
        assert text.startswith(prompt.rpartition("Tides?")[0]) or "thinking is on" in str(
            words.render(ours).remarks
        )
        if THOUGHTS in theirs or not extra:
            written = theirs.rpartition("Tides?")[2].startswith(text.rpartition("Tides?")[2])
            assert written or (not extra and text == prompt + SAID)


@pytest.mark.parametrize("name", real_templates.NAMES)
def test_a_response_stands_where_its_template_writes_it(name):
    words = words_of(name)
    check_one_history(words, ONE_TURN)
    with_fields = [
        m | dict.fromkeys(("reasoning", "thinking"), m["reasoning_content"])
        if "reasoning_content" in m
        else m
        for m in SEVERAL_TURNS
    ]
    check_one_history(words, with_fields)


@pytest.mark.parametrize(
    ("name", "response", "ending"),
    [
        ("qwen3_5_think", {"completion": "R\n</think>\n\nA"}, "<think>\nR\n</think>\n\nA"),
        ("qwen3_5_think", {"completion": "<think>\nR</think>A"}, "\n<think>\nR\n</think>\n\nA"),
        ("qwen3_5_think", {"completion": "R", "finished": False}, "assistant\n<think>\nR"),
        ("qwen3", {"completion": "R</think>A"}, "assistant\n<think>\nR\n</think>\n\nA"),
        ("qwen3", {"reasoning": "<think>R</think>", "completion": "A"}, "\nR\n</think>\n\nA"),
        ("deepseek_r1_distill", {"completion": "A"}, "Assistant\uff5c>A"),
        ("mistral_medium_3_5", {"reasoning": "R", "completion": "A"}, "[/INST][THINK]R[/THINK]A"),
        ("mistral_medium_3_5", {"reasoning": "R", "finished": False}, "[/INST][THINK]R"),
        ("nemotron_3_nano", {"reasoning": "\nR\n", "completion": "\nA"}, "k>\nR\n</think>\nA"),
        ("olmo3_think", {"reasoning": "R", "completion": "A"}, "\n<think>R\n</think>\n\nA"),
        ("gptoss", {"completion": "A<|return|>"}, "<|start|>assistant<|channel|>final<|message|>A"),
        ("cohere2", {"completion": "A<|END_RESPONSE|><|END_OF_TURN_TOKEN|>"}, "START_RESPONSE|>A"),
        (
            "gptoss",
            {"completion": "analysisR.assistantfinalA"},
            "R.<|end|><|start|>assistant<|channel|>final<|message|>A",
        ),
        ("gptoss", {"completion": "to=5"}, "<|message|>to=5"),
        ("mistral", {"completion": "<s>old</s>"}, "[/INST] <s>old</s>"),
        (
            "qwen3",
            {"reasoning": "R", "completion": "So:\n<think>\n</think>"},
            "So:\n<think>\n</think>",
        ),
        (
            "qwen3_5_nothink",
            {"completion": "<think>\n\n</think>\nA"},
            "t\n<think>\n\n</think>\n\nA",
        ),
        ("phi3", {"completion": "A<|end|>\n</s>"}, "<|assistant|>\nA"),
        ("laguna", {"completion": "A</assistant>\n"}, "</think>\nA"),
    ],
)
def test_no_token_is_invented_or_left_over(name, response, ending):
    assert words_of(name).render(Document(prompt="Q", **response)).text.endswith(ending)


@pytest.mark.parametrize("name", ["qwen3", "qwen3_5_think", "deepseek_r1_distill", "glm5"])
def test_a_quoted_marker_survives_a_template_that_splits_at_markers(name):
    quoted = "Split at `</think>` once."
    history = [*ONE_TURN, {"role": "assistant", "content": quoted}, *ONE_TURN]
    document = Document(history=history, reasoning=quoted, completion=quoted)
    assert units(words_of(name), document) == [("reasoning", quoted), ("answer", quoted)]
    assert words_of(name).render(document).text.count(quoted) == 3


@pytest.mark.parametrize(
    ("response", "expected"),
    [
        ({"completion": SAID}, ANSWER),
        ({"completion": "Paris"}, [("answer", "Paris")]),
        ({"completion": "Take these.\n- rope"}, [("answer", "Take these.\n- rope")]),
        ({"completion": "The moon pulls.\n\nSo it"}, REASONING[:1]),
        ({"completion": "Yes. It is", "finished": True}, [("answer", "Yes. It is")]),
    ],
)
def test_without_markers_only_a_text_that_breaks_off_is_a_trace(response, expected):
    assert units(words_of("deepseek_r1_distill"), Document(prompt="Q", **response)) == expected


def with_ids(words, written, prompt=None, **fields):
    document = Document(**{"prompt": "Tides?", "completion": written} | fields)
    prompt_ids = words.tokenize(prompt) if prompt else words.tokenize_prompt(document)
    ids = {"prompt_ids": prompt_ids, "completion_ids": words.tokenize(written)}
    return document.model_copy(update=ids)


THINKS = "<|channel|>analysis<|message|>R"
GOES_ON = "<|end|><|start|>assistant"


@pytest.mark.parametrize(
    ("name", "written", "expected"),
    [
        ("gptoss", "<|channel|>final<|message|>A<|return|>", ["answer A"]),
        (
            "gptoss",
            f"{THINKS}{GOES_ON}<|channel|>commentary to=functions.f json<|message|>{{}}",
            ["reasoning R", "answer <|channel|>commentary to=functions.f json<|message|>{}"],
        ),
        ("gptoss", f"{THINKS}{GOES_ON}<|channel|>fin", ["reasoning R"]),
        ("gptoss", f'{THINKS}"{GOES_ON}<|channel|>final<|message|>A', ['reasoning R"', "answer A"]),
        ("gptoss", f"{THINKS}<|end|><|start|>", ["reasoning R"]),
        ("gptoss", "<|channel|>analy", []),
        (
            "muse_spark",
            " to=self<|message|>R<|eom|><|start|>assistant to=user<|message|>A<|eot|>",
            ["reasoning R", "answer A"],
        ),
        (
            "inkling",
            "<|content_text|>A<|end_message|><|content_model_end_sampling|>",
            ["answer A"],
        ),
        ("cohere2", "A<|END_RESPONSE|>", ["answer A"]),
        ("gemma", "A<end_of_turn>\n</s></s>", ["answer A"]),
        ("qwen2_5", "A<|im_end|>\nB", ["answer A", "answer B"]),
    ],
)
def test_headers_and_end_tokens_in_exact_ids_belong_to_no_unit(name, written, expected):
    words = words_of(name)
    document = with_ids(words, written)
    assert [" ".join(unit) for unit in units(words, document)] == expected
    assert not words.render(document).remarks


def test_an_end_token_of_the_generation_config_belongs_to_no_unit():
    tokenizer = real_templates.tokenizer("llama3_1")
    tokenizer.add_tokens(["<|done|>"], special_tokens=True)
    words = Tokenization(tokenizer, 999, [tokenizer.convert_tokens_to_ids("<|done|>")])
    assert units(words, Document(prompt="Q", completion="A<|done|>")) == [("answer", "A")]


@pytest.mark.parametrize("system", ["", "Be brief."])
@pytest.mark.parametrize("name", ["llama3_2", "gptoss", "muse_glimmer", "muse_spark"])
def test_exact_ids_are_kept_where_the_template_printed_another_day(name, system):
    words = words_of(name)
    messages = Document(prompt="Tides?", system=system).messages
    today = words.tokenizer.apply_chat_template(
        messages, add_generation_prompt=True, tokenize=False
    )
    written = words.markers.answer_header + "Twice."
    document = with_ids(words, written, today, system=system, completion="Twice.")
    assert words.render(document).text == today + written

    edited = document.model_copy(update={"system": "Be"})
    assert "token ids that do not spell" in words.render(edited).remarks[0]


@pytest.mark.parametrize(
    ("name", "history", "role"),
    [
        ("phi3", [*SEVERAL_TURNS[:2], {"role": "tool", "content": "Lost."}], "tool"),
        (
            "deepseek_r1_distill",
            [{"role": "system", "content": text} for text in ("Lost.", "Kept.")] + ONE_TURN,
            "system",
        ),
    ],
)
def test_a_message_that_the_template_would_lose_is_refused(name, history, role):
    with pytest.raises(PscError, match=f"leave out the {role} message 'Lost.'"):
        words_of(name).render(Document(history=history, completion="A"))


@pytest.mark.parametrize(
    "edit",
    [{"completion": "A.\n\nB."}, {"history": ONE_TURN}, {"prompt": "a", "history": None}],
    ids=["response", "earlier turns", "prompt"],
)
def test_ids_are_not_used_once_their_row_is_edited(edit):
    words = words_of("llama3_2")
    history = {"history": SEVERAL_TURNS} if edit.get("history") else {"prompt": "b"}
    edited = with_ids(words, "A. B.", **history).model_copy(update=edit)
    assert "token ids that do not spell" in words.render(edited).remarks[0]


def test_tool_arguments_are_given_as_text_to_a_template_that_needs_that():
    text = words_of("deepseekv3").render(Document(history=long_chat(5), completion="A")).text
    assert '{"day": 4}' in text


def test_an_answers_tags_belong_to_no_unit_where_the_template_asks_for_them():
    tokenizer = real_templates.tokenizer("qwen2")
    asks = "Use <think></think> and <response></response>."
    tokenizer.chat_template = asks + tokenizer.chat_template
    document = Document(prompt="Q", completion="<think>R</think><response>A</response>")
    assert units(Tokenization(tokenizer, 999), document) == [("reasoning", "R"), ("answer", "A")]


def long_chat(turns):
    messages = [{"role": "system", "content": "Be brief."}]
    for turn in range(turns):
        thinks = {"reasoning_content": f"Hm {turn}."}
        messages.append({"role": "user", "content": "Go on. " * 9 + "</s>" * (turn == 14)})
        if turn % 5 == 4:
            call = {"type": "function", "function": {"name": "tide", "arguments": {"day": turn}}}
            messages += [
                {"role": "assistant", "content": "", "tool_calls": [call | {"id": "c"}], **thinks},
                {"role": "tool", "content": "High.", "tool_call_id": "c", "name": "tide"},
            ] * 3
        messages.append({"role": "assistant", "content": f"Tide {turn}.\n\nGull.", **thinks})
    return messages


@pytest.mark.parametrize(
    "name", ["qwen3", "gptoss", "llama3_2", "gemma4_v5", "glm5", "mistral_medium_3_5", "laguna"]
)
def test_the_turns_of_a_long_chat_are_as_if_each_were_rendered_alone(name):
    messages = long_chat(16)
    tokenizer = real_templates.tokenizer(name)
    in_order, alone = Tokenization(tokenizer, 10**6), Tokenization(tokenizer, 10**6)
    for place, message in enumerate(messages):
        if message["role"] == "assistant":
            document = Document(history=messages[:place], completion=message["content"])
            alone.render(Document(prompt="Another chat."))
            assert in_order.render(document) == alone.render(document)


def test_a_long_chats_history_is_not_rendered_or_tokenised_at_every_turn(monkeypatch):
    def work(turns):
        words = Tokenization(real_templates.tokenizer("qwen2_5"), 10**6)
        sizes = []
        render, encode = words.template.prompt, words._literals.encode
        words.template.prompt = lambda *given: sizes.append(len(text := render(*given))) or text
        words._literals.encode = lambda text: sizes.append(len(text)) or encode(text)
        messages = long_chat(turns)
        for place in range(2, len(messages)):
            if messages[place]["role"] == "assistant":
                words.render(Document(history=messages[:place], completion="A"))
        return sum(sizes)

    assert work(80) < 2.3 * work(40)


def test_a_template_that_numbers_its_messages_is_rendered_whole():
    tokenizer = real_templates.tokenizer("qwen2_5")
    tokenizer.chat_template = (
        "{% for m in messages %}{{ loop.index }}: {{ m.content }}\n{% endfor %}"
    )
    words, messages = Tokenization(tokenizer, 10**6), long_chat(4) * 5
    for place in range(2, len(messages)):
        prompt = words.detokenize(words.tokenize_prompt(Document(history=messages[:place])))
        assert prompt == tokenizer.apply_chat_template(messages[:place], tokenize=False)
