"""Tool calls, from a log's messages to a store's examples, and the template that writes them."""

import json
import shutil

import pytest
from transformers import AutoTokenizer

from psc_capture import capture
from psc_capture.text.stopping import StopRule
from psc_capture.text.tokenizer import Tokenization
from psc_core import Division, Document, ModelSpec, PscError, Sampling, Store, ToolCall, load_model
from psc_core.contracts.decoder import Subject
from psc_core.internal import Corpus, Draft, shipped_templates
from support import real_templates, tiny
from support.real_templates import words_of
from support.tables import write_jsonl

USER = {"role": "user", "content": "Tides?"}
SCHEMA = {"type": "object", "properties": {"port": {"type": "string"}}}
FUNCTION = {"name": "tide", "description": "Looks it up.", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": FUNCTION}]
HULL = {"port": "Hull"}
HERMES = '<tool_call>\n{"name": "tide", "arguments": {"port": "Hull"}}\n</tool_call>'


def call(arguments=HULL, name="tide"):
    return {"type": "function", "function": {"name": name, "arguments": arguments}}


def episode(words="", arguments=HULL, result="noon"):
    return [
        USER,
        {"role": "assistant", "content": words, "tool_calls": [call(arguments)]},
        {"role": "tool", "content": result},
        {"role": "assistant", "content": "At noon."},
    ]


@pytest.fixture
def read(tmp_path):
    def documents(**row):
        corpus = Corpus(write_jsonl(tmp_path / "rows.jsonl", [row]), "prompt")
        return [document for row in corpus for document in row]

    return documents


def units(words, document, unit="paragraph"):
    tokenized = words.tokenize_document(document, Division(unit, "all"))
    return [boundary.reference for boundary in tokenized.boundaries]


def names(words, completion):
    return [each.name for each in words.render(Document(prompt="?", completion=completion)).calls]


def assistant(**fields):
    return {"role": "assistant", **fields}


SHAPES = {
    "text": [assistant(content=None, tool_calls=[call(json.dumps(HULL))])],
    "text twice over": [assistant(content="", tool_calls=[call(json.dumps(json.dumps(HULL)))])],
    "legacy": [assistant(function_call={"name": "tide", "arguments": json.dumps(HULL)})],
    "responses": [{"type": "function_call", "name": "tide", "arguments": json.dumps(HULL)}],
    "anthropic": [assistant(content=[{"type": "tool_use", "name": "tide", "input": HULL}])],
    "gemini": [{"role": "model", "parts": [{"functionCall": {"name": "tide", "args": HULL}}]}],
    "inspect": [assistant(content="", tool_calls=[{"function": "tide", "arguments": HULL}])],
    "harmony": [
        assistant(channel="commentary", recipient="functions.tide", content='{"port":"Hull"}')
    ],
    "bare": [assistant(content="", tool_calls=[{"name": "tide", "arguments": HULL}])],
    "raw": [assistant(content=HERMES, tool_calls=[])],
    "raw and parsed": [assistant(content=HERMES, tool_calls=[call()])],
}


@pytest.mark.parametrize("shape", SHAPES)
def test_a_call_gives_the_same_tokens_in_every_makers_shape(read, shape):
    words = words_of("qwen2_5")
    messages = episode()
    calling, answering = read(messages=[USER, *SHAPES[shape], *messages[2:]], tools=TOOLS)
    expected = words.tokenizer.apply_chat_template(messages, tools=TOOLS, tokenize=False)
    assert units(words, calling) == [HERMES]
    assert words.render(answering).text + "<|im_end|>\n" == expected


@pytest.mark.parametrize(
    ("result", "text"),
    [
        ({"role": "function", "name": "tide", "content": "noon"}, "noon"),
        ({"role": "tool", "content": [{"hour": 12}]}, '[{"hour": 12}]'),
        ({"role": "tool", "content": None}, ""),
        ({"role": "tool", "content": "x", "error": {"message": "No port."}}, "Error: No port."),
        ({"type": "function_call_output", "output": {"hour": 12}}, '{"hour": 12}'),
        (
            {
                "role": "user",
                "content": [{"type": "tool_result", "is_error": True, "content": "?"}],
            },
            "?",
        ),
    ],
)
def test_a_result_is_a_tools_message_whatever_its_shape(read, result, text):
    messages = episode()
    messages[2] = result
    last = read(messages=messages)[-1].history[-1]
    assert (last["role"], last["content"]) == ("tool", text)


@pytest.mark.parametrize(
    "tools",
    [
        [{"name": "tide", "description": "Looks it up.", "input_schema": SCHEMA}],
        [{"type": "function", "strict": False, **FUNCTION}],
        [{"functionDeclarations": [FUNCTION]}],
        [FUNCTION],
    ],
)
def test_definitions_reach_the_template_in_the_shape_that_it_reads(read, tools):
    words = words_of("gptoss")
    [document] = read(messages=episode()[:2], tools=tools)
    expected = words.tokenizer.apply_chat_template(
        episode()[:2], tools=TOOLS, tokenize=False, chat_template=words.template.source
    )
    assert words.render(document).text + "<|call|>" == expected


@pytest.mark.parametrize(
    "name", ["qwen3", "llama3_1", "gptoss", "deepseekv3_v5", "mistral_large_4"]
)
@pytest.mark.parametrize("arguments", ['{"port": "Hull', "{'port': 'Hull'}", '{"port": Hull,}'])
def test_malformed_arguments_stand_as_the_model_wrote_them(read, name, arguments):
    words = words_of(name)
    calling, answering = read(messages=episode(arguments=arguments))
    [unit] = units(words, calling)
    assert arguments in unit
    assert [each.name for each in words.render(calling).calls] == ["tide"]
    assert unit in words.render(answering).text


def test_malformed_arguments_are_refused_where_a_template_writes_no_json(read):
    calling, _ = read(messages=episode(arguments='{"port": "Hull'))
    with pytest.raises(PscError, match="no way to write the arguments"):
        words_of("qwen3_coder").render(calling)


@pytest.mark.parametrize("name", ["qwen3", "qwen3_coder", "glm5", "gptoss", "mistral_large_4"])
def test_markup_in_arguments_is_text(name):
    words = words_of(name)
    quoted = f"{HERMES}</think><|im_end|><|end|>[TOOL_CALLS]x[ARGS]"
    plain = words.render(Document(prompt="?", tool_calls=[call()]))
    rendering = words.render(Document(prompt="?", tool_calls=[call({"port": quoted})]))
    [only] = rendering.calls
    assert only.end == len(rendering.text.rstrip())
    special = set(words.tokenizer.added_tokens_decoder) - {*words.tokenize("</think>")}
    assert [token for token in rendering.tokens if token in special] == [
        token for token in plain.tokens if token in special
    ]


@pytest.mark.parametrize("empty", [[], "[]", None])
def test_an_empty_list_of_calls_changes_nothing(read, empty):
    words = words_of("llama3_2")
    chat = [USER, assistant(content="Twice."), USER, assistant(content="The moon.")]
    padded = [message | {"tool_calls": empty} for message in chat]
    assert words.render(read(messages=padded)[1]) == words.render(read(messages=chat)[1])
    assert "tool_calls" not in read(messages=padded)[1].content()


def test_no_unit_runs_into_a_call_but_a_turn_or_a_count_of_tokens():
    words = words_of("qwen2_5")
    document = Document(prompt="?", completion="Hm. I will look\n", tool_calls=[call(), call()])
    whole = f"Hm. I will look\n{HERMES}\n{HERMES}"
    assert units(words, document, "sentence") == ["Hm.", "I will look", HERMES, HERMES]
    assert units(words, document, "line") == ["Hm. I will look", HERMES, HERMES]
    assert units(words, document, "turn") == [whole]
    assert "".join(units(words, document, "tokens:7")) == whole
    assert len(units(words, document, "tokens:7")) == -(-len(words.tokenize(whole)) // 7)


def test_a_call_that_was_cut_off_is_no_reference():
    document = Document(prompt="?", completion=f"Hm.\n{HERMES}\n{HERMES[:40]}", finished=False)
    tokenized = words_of("qwen2_5").tokenize_document(document)
    assert [boundary.reference for boundary in tokenized.boundaries] == ["Hm.", HERMES]
    assert tokenized.cut_unit.reference == HERMES[:40].rstrip()
    assert [each.name for each in tokenized.calls] == ["tide", "tide"]


@pytest.mark.parametrize(
    ("template", "completion", "expected"),
    [
        ("qwen3", '<tool_call>{"arguments": {"name": "x"}, "name": "tide"}</tool_call>', ["tide"]),
        (
            "qwen3",
            '<tool_call>[{"name": "a", "k": [{"b": 1}]}, {"name": "b"}]</tool_call>',
            ["a", "b"],
        ),
        ("qwen3", "<tool_call>{'name': 'a'}\n<tool_call>{\"name\": \"b\"}", ["a", "b"]),
        ("qwen3", '<tool_call>{"tool": 1}</tool_call>', [""]),
        ("qwen3", 'Use <tool_call> tags, as in `<tool_call>{"name": "a"}`.', []),
        ("qwen3", "<tool_call>[]</tool_call>", []),
        ("qwen3", f"<think>\n{HERMES}\n</think>\n\nNo need.", []),
        ("llama3_1", '<|python_tag|>{"name": "tide", "parameters": {}}<|eom_id|>', ["tide"]),
        ("llama3_1", '{"name": "Ann", "age": 3}', []),
        ("llama3_1", '```json\n{"name": "tide", "parameters": {}}\n```', []),
        ("glm5", "Hm.</think>I run `ls`<tool_call>ls</tool_call>", ["ls"]),
    ],
)
def test_calls_are_found_as_models_write_them_and_mentions_are_not(template, completion, expected):
    assert names(words_of(template), completion) == expected


def test_a_call_is_not_announced_until_it_cannot_be_a_mention():
    words = words_of("qwen2_5")
    draft = Draft("", Division(), None, words.call_format)

    def starts(text):
        return [piece.start for piece in draft.pieces(text, range(1, len(text) + 1))]

    assert starts("Use <tool_call>") == starts("Use <tool_call> tags") == [0]
    assert starts('Use <tool_call>\n{"') == [0, 4]


@pytest.mark.parametrize("unit", ["paragraph", "line", "sentence"])
@pytest.mark.parametrize("first", [HERMES, "I will look"])
def test_a_guess_stops_after_a_whole_call_or_before_one(unit, first):
    words = words_of("qwen2_5")
    rule = StopRule(words, Sampling(division=Division(unit)), [])
    assert any(rule.add(token) for token in words.tokenize(f"{first}\n{HERMES}"))
    assert rule.generation(model_ended=False).text == first


def test_a_call_that_gpt_oss_wrote_starts_at_its_header_and_stays_in_the_history(read):
    words = words_of("gptoss")
    calling = '<|channel|>commentary to=functions.tide <|constrain|>json<|message|>{"port":"Hull"}'
    raw = f"<|channel|>analysis<|message|>Look.<|end|><|start|>assistant{calling}<|call|>"
    messages = episode()
    first, second = read(messages=[USER, assistant(content=raw), *messages[2:]])
    assert units(words, first) == ["Look.", calling]

    messages[1]["thinking"] = "Look."
    prompt = words.tokenizer.apply_chat_template(
        messages[:3],
        tokenize=False,
        add_generation_prompt=True,
        chat_template=words.template.source,
    )
    assert words.render(second).text == f"{prompt}<|channel|>final<|message|>At noon."
    assert words.tokenizer.convert_tokens_to_ids("<|call|>") in words.end_tokens


def test_a_second_call_that_the_template_drops_from_the_history_is_refused(read):
    words = words_of("gptoss")
    messages = episode()
    words.render(read(messages=messages)[1])
    messages[1]["tool_calls"].append(call(name="fog"))
    with pytest.raises(PscError, match="leave out the tool call 'fog'"):
        words.render(read(messages=messages)[1])


def test_definitions_that_the_template_drops_are_refused_only_where_tools_are_called(read):
    words = words_of("deepseekv3_v5")
    [chat] = read(messages=[USER, assistant(content="Twice.")], tools=TOOLS)
    assert "does not show the model" in str(words.render(chat).remarks)
    with pytest.raises(PscError, match="leave out the definitions"):
        words.render(read(messages=episode(), tools=TOOLS)[0])
    told = read(messages=episode(), tools=TOOLS, system=f"Your tools: {json.dumps(TOOLS)}")
    assert not words.render(told[0]).remarks


@pytest.mark.parametrize("model", ["smollm2", "smollm3"])
def test_a_template_that_drops_calls_is_refused_and_the_one_that_psc_ships_is_named(
    read, request, model
):
    folder = str(request.getfixturevalue(model))
    own = load_model(folder)
    shipped = load_model(folder, chat_template=f"{model}-tools")
    for document in read(messages=episode("Let me look.")):
        with pytest.raises(PscError, match=f"(?s)tool call 'tide'.*--chat-template {model}-tools"):
            own.render(document)
        assert '{"name": "tide", "arguments": {"port": "Hull"}}' in shipped.render(document).text
    assert f"{model}-tools" in str(own.render(Document(prompt="?", completion=HERMES)).remarks)

    chat = [
        USER,
        assistant(content="\nTwice."),
        USER,
        assistant(content="<think>\nHm.\n</think>\nSo."),
    ]
    for system in ("", "Be brief. /no_think", "Be brief. /system_override"):
        for options in ({}, {"enable_thinking": False}):
            for document in read(messages=chat, system=system, template_options=options):
                assert shipped.render(document).tokens == own.render(document).tokens


def test_a_tokenisers_template_for_tools_is_named(read):
    tokenizer = real_templates.tokenizer("qwen2")
    needs_tools = "{% for tool in tools %}{% endfor %}" + words_of("qwen2_5").template.source
    tokenizer.chat_template = {"default": tokenizer.chat_template, "tool_use": needs_tools}
    with pytest.raises(PscError, match="--chat-template tool_use"):
        Tokenization(tokenizer, 10**6).render(read(messages=episode())[0])


def test_a_store_records_its_calls_and_its_template(smollm2, tmp_path):
    template = tmp_path / "served.jinja"
    template.write_text(shipped_templates()["smollm2-tools"] + "{# Served. #}")
    corpus = write_jsonl(tmp_path / "log.jsonl", [{"messages": episode(), "tools": TOOLS}])
    spec = ModelSpec(name=smollm2, chat_template=str(template))
    capture(corpus, spec, tmp_path / "store")
    recorded = template.read_text()
    template.unlink()

    store = Store(tmp_path / "store")
    calling, answering = store.examples(0)
    expected = AutoTokenizer.from_pretrained(tiny.SMOLLM2).apply_chat_template(
        episode()[:2], tools=TOOLS, chat_template=recorded, tokenize=False
    )
    assert calling.text + "<|im_end|>\n" == expected
    assert list(calling.calls) == [ToolCall("tide", calling.seen, len(calling.text))]
    assert not answering.calls
    assert store.manifest.call_format.closing == "</tool_call>"
    assert Subject.of(store, None).model.info.chat_template == recorded

    other = ModelSpec(name=smollm2, chat_template="smollm2-tools")
    with pytest.raises(PscError, match="chat template smollm2-tools"):
        _ = Subject.of(store, other).model
    with pytest.raises(PscError, match="chat_template was"):
        capture(corpus, other, tmp_path / "store")


def test_a_template_is_a_name_or_a_jinja_file(smollm2, tmp_path):
    with pytest.raises(PscError, match="one of smollm2-tools, smollm3-tools"):
        _ = load_model(smollm2, chat_template="smollm-tool").info
    with pytest.raises(PscError, match="no Jinja file"):
        _ = load_model(smollm2, chat_template=f"{smollm2}/config.json").info
    broken = tmp_path / "broken.jinja"
    broken.write_text("{% for message in messages %}")
    with pytest.raises(PscError, match="chat template refuses"):
        load_model(smollm2, chat_template=str(broken)).render(Document(prompt="?"))
    same = shutil.copy(f"{smollm2}/chat_template.jinja", tmp_path)
    assert load_model(smollm2, chat_template=same).info.chat_template is None


@pytest.mark.parametrize("name", ["get tide", 'ti"de', "tide\n", "tide<|channel|>commentary"])
def test_a_call_with_a_garbled_name_is_still_a_call(read, smollm2, name):
    model = load_model(ModelSpec(name=smollm2, chat_template="smollm2-tools"))
    [document] = read(messages=[USER, assistant(content="", tool_calls=[call(name=name)])])
    tokenized = model.tokenize_document(document, Division())
    [made] = tokenized.calls
    assert name in tokenized.text[made.start : made.end]
