"""A server as the generator of token ids, against scripted servers on loopback."""

import json
import shutil
import time
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

import psc_capture
from psc_capture.backends.server import completions
from psc_capture.backends.server.order import sending_order
from psc_core import (
    PscError,
    Request,
    Sampling,
    Server,
    Transplant,
    Workers,
    decode,
    internal,
    load_model,
)
from support import tiny
from support.completions_server import completions_server
from support.tables import rows_of, write_jsonl

WORDS = tiny.tokenizer()
START, END = 0, 1
WHOLE = Sampling(max_new_tokens=40, one_paragraph=False)


def ids(text):
    return WORDS.encode(text, add_special_tokens=False)


SALT = [*ids("salt fog"), END]
PROMPT = [START, *ids("tide")]


def is_trial(request):
    return "4:15" in WORDS.decode(request["prompt"])


def after_trial(script):
    return lambda request: SALT if is_trial(request) else script(request)


def writing(tokens):
    """A script that goes on with these tokens from wherever after `PROMPT` it is asked to."""
    return after_trial(lambda request: tokens[len(request["prompt"]) - len(PROMPT) :])


@pytest.fixture
def served(llama):
    """Yields the model on a scripted server, and that server's requests."""

    @contextmanager
    def serve(script=lambda request: SALT, card=None, words=WORDS, concurrency=4, **quirks):
        card = {"id": llama} | (card or {})
        with completions_server(script, words, card, **quirks) as (address, requests):
            yield load_model(llama).on_server(Server(address, concurrency)), requests

    return serve


def test_token_ids_are_sent_with_every_setting_and_a_seed_of_their_own(served):
    seeds = [5, 2**62 + 9, 2**32 - 1]
    with served() as (model, requests):
        generations = model.generate([Request(PROMPT, seed) for seed in seeds], WHOLE)
    expected = {"prompt": PROMPT, "max_tokens": 40, "temperature": 0.3, "top_k": 50, "top_p": 1}
    expected |= {"min_p": 0, "repetition_penalty": 1, "stop_token_ids": [END]}
    expected |= {"presence_penalty": 0, "frequency_penalty": 0}
    assert all(request.items() >= expected.items() for request in requests[1:])
    assert {request["seed"] for request in requests[1:]} == {5, 9, 2**31 - 1}
    assert {(given.text, given.finished) for given in generations} == {("salt fog", True)}


def test_the_servers_own_ids_are_kept_and_not_those_of_the_text(served):
    letters = [token for letter in "salt" for token in ids(letter)]
    with served(writing([*letters, END, *letters])) as (model, _):
        [generation] = model.generate([Request(PROMPT)], WHOLE)
    assert generation.tokens == letters != ids("salt")


@pytest.mark.parametrize(
    ("written", "kept", "finished"),
    [
        (ids(" fog" * 50), ids(" fog" * 40), False),
        ([*ids(" fog" * 39), END], ids(" fog" * 39), True),
        (ids(" fog"), ids(" fog"), True),  # The server does not show its end-of-text token.
    ],
)
def test_a_text_is_finished_unless_it_meets_its_limit(served, written, kept, finished):
    with served(writing(written)) as (model, _):
        [generation] = model.generate([Request(PROMPT)], WHOLE)
    assert (generation.tokens, generation.finished) == (kept, finished)


def test_a_request_may_have_a_lower_limit_of_its_own(served):
    with served(writing(ids(" fog" * 50))) as (model, _):
        limited = [Request(PROMPT, max_new_tokens=limit) for limit in (3, 99)]
        generations = model.generate(limited, WHOLE)
    assert [(len(given.tokens), given.finished) for given in generations] == [
        (3, False),
        (40, False),
    ]


def test_a_text_goes_on_after_a_token_at_which_only_the_server_stops(served):
    def script(request):
        return [*ids("a"), START] if request["prompt"] == PROMPT else SALT

    with served(script) as (model, _):
        assert model.generate([Request(PROMPT)], WHOLE)[0].text == "a<s>salt fog"


def test_the_end_of_a_unit_stops_the_server_long_before_the_limit(served):
    paragraph = "salt" + " fog" * 70 + "."
    with served(writing(ids(f"{paragraph}\n\n" + "sand " * 900))) as (model, requests):
        [generation] = model.generate([Request(PROMPT, 3)], Sampling(max_new_tokens=900))
    assert (generation.text, generation.finished) == (paragraph, True)
    assert sum(request["max_tokens"] for request in requests[1:]) < 1.5 * len(generation.tokens)
    assert len({request["seed"] for request in requests[1:]}) == len(requests) - 1 > 1


def test_a_server_without_ids_is_asked_once_and_its_text_is_cut(served, capsys):
    with served(writing(ids("salt.\n\nfog" + " sand" * 90)), ids=False) as (model, requests):
        [generation] = model.generate([Request(PROMPT)], Sampling(max_new_tokens=60))
    assert generation.text == "salt."
    assert [request["max_tokens"] for request in requests[1:]] == [60]
    assert "returns no token ids" in capsys.readouterr().err


def test_a_shared_prefix_is_read_once_before_the_texts_that_share_it(served):
    first, second = ids(" fog" * 200), ids(" salt" * 200)
    prompts = [text[:length] for length in (100, 200, 150) for text in (first, second)] * 2
    read = []

    def script(request):
        if request["max_tokens"] == 1:
            time.sleep(0.1)
            read.append(request["prompt"])
        elif request["prompt"][:1] * 200 not in read:
            return ids("early")
        return SALT

    with served(after_trial(script)) as (model, _):
        generations = model.generate([Request(prompt) for prompt in prompts], WHOLE)
    assert sorted(read) == sorted([first, second])
    assert {generation.text for generation in generations} == {"salt fog"}


def test_prompts_that_share_only_a_system_message_wait_for_it_once():
    system = [7] * 100
    order = list(sending_order([[*system, 1, 1], [9, 9], [*system, 2, 2], [*system, 3, 3], [5]]))
    assert order == [
        (1, False, False),
        (3, True, True),
        (2, False, True),
        (0, False, True),
        (4, False, False),
    ]


def test_no_more_requests_are_open_than_the_concurrency(served):
    open_requests, counts = [], []

    def script(request):
        open_requests.append(request)
        counts.append(len(open_requests))
        time.sleep(0.02)
        open_requests.pop()
        return SALT

    with served(script, concurrency=3) as (model, _):
        model.generate([Request(PROMPT, seed) for seed in range(12)], WHOLE)
    assert max(counts) <= 3 < len(counts)


ABORTED = {"choices": [{"text": "sand", "token_ids": ids("sand"), "finish_reason": "abort"}]}
FAULTS = [500, 429, None, {"error": {"message": "busy"}}, ABORTED, b'{"choices": [']


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_retried_and_is_never_output(served, fault):
    faults = [fault]
    with served(after_trial(lambda request: faults.pop() if faults else SALT)) as (model, requests):
        assert model.generate([Request(PROMPT)], WHOLE)[0].text == "salt fog"
    assert requests[-1] == requests[-2]


@pytest.mark.parametrize("fault", [500, 400, 401, ABORTED, {"error": "Bearer sk-secret"}])
def test_a_lasting_fault_is_an_error_without_the_key(served, fault, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-secret")
    monkeypatch.setattr(completions, "_FIRST_PAUSE_SECONDS", 0)
    with (
        served(after_trial(lambda request: fault)) as (model, _),
        pytest.raises(PscError, match="The server at --api-base") as raised,
    ):
        model.generate([Request(PROMPT)], WHOLE)
    assert "sk-secret" not in str(raised.value)


class OtherWords:
    """A tokeniser whose ids are all one off."""

    def decode(self, tokens, **options):
        return WORDS.decode([token - 1 for token in tokens if token > 2], **options)


@pytest.mark.parametrize(
    ("quirks", "message"),
    [
        ({"card": {"id": "Qwen/Qwen3-8B"}}, "runs Qwen/Qwen3-8B, and not"),
        ({"card": {"owned_by": "llamacpp", "meta": {"n_embd": 64}}}, "width is 64, and not 32"),
        ({"words": OtherWords()}, "another tokeniser"),
        ({"words": OtherWords(), "detokenizes": False}, "another tokeniser"),
        ({"added": 1}, "adds a start token"),
    ],
)
def test_a_server_that_is_not_the_model_is_refused_before_the_work(served, quirks, message):
    with served(**quirks) as (model, requests), pytest.raises(PscError, match=message):
        model.generate([Request(PROMPT)], WHOLE)
    assert all(map(is_trial, requests))


def test_a_file_of_the_tuned_model_does_not_pass_for_its_base(served, llama):
    card = {"id": f"{Path(llama).name}-Instruct-Q8_0.gguf", "owned_by": "llamacpp"}
    with served(card=card) as (model, _), pytest.raises(PscError, match="--alias"):
        model.generate([Request(PROMPT)], WHOLE)


def test_a_model_is_asked_for_by_the_servers_name_for_it(served, llama):
    with served(card={"id": "ours", "root": f"/models/{Path(llama).name}/"}) as (model, requests):
        model.generate([Request(PROMPT)], WHOLE)
    assert {request["model"] for request in requests} == {"ours"}


def test_a_context_that_only_the_server_lacks_does_not_pass_for_a_cut_off_text(served):
    with served(writing(ids(" fog" * 50)), card={"max_model_len": 30}) as (model, _):
        with pytest.raises(PscError, match="outgrew the server's context of 30"):
            model.generate([Request(PROMPT)], WHOLE)
        assert not model.generate([Request(PROMPT)], Sampling(max_new_tokens=20))[0].finished


def test_what_a_server_cannot_do_is_refused_before_it_is_asked(served):
    transplant = Transplant(np.zeros((4, 32), np.float32))
    with served(card={"owned_by": "sglang"}) as (model, requests):
        with pytest.raises(PscError, match="cannot take a transplant"):
            model.generate([Request(PROMPT), Request(PROMPT, transplants=[transplant])], WHOLE)
        with pytest.raises(PscError, match="cannot bias"):
            model.generate([Request(PROMPT, bias={5: 1.0})], WHOLE)
        with pytest.raises(PscError, match="cannot take an adapter"):
            model.with_adapter(2)
        with pytest.raises(PscError, match="cannot show the stream"):
            model.streams([PROMPT], [[0]])
        with pytest.raises(PscError, match="SGLang's repetition penalty"):
            model.generate([Request(PROMPT)], Sampling(repetition_penalty=1.1))
    assert not requests


@pytest.fixture
def prompts(tmp_path):
    texts = ["tide", "gull", "rope", "fog " * 2000]
    return write_jsonl(tmp_path / "p.jsonl", [{"prompt": text} for text in texts])


def test_a_corpus_needs_no_weights_and_records_the_ids_and_the_server(llama, prompts, tmp_path):
    folder = shutil.copytree(llama, tmp_path / "m", ignore=shutil.ignore_patterns("*.safetensors"))
    output = tmp_path / "c.jsonl"

    def script(request):
        return 400 if "rope" in WORDS.decode(request["prompt"]) else SALT

    with completions_server(script, WORDS, {"id": "m"}) as (address, _):
        psc_capture.generate(prompts, str(folder), output, api_base=address)
    rows = rows_of(output)
    assert [row["finished"] for row in rows] == [True, True, False, False]
    assert [bool(row["server_error"]) for row in rows] == [False, False, True, True]
    chat = [{"role": "user", "content": "tide"}]
    prompt = WORDS.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
    assert (rows[0]["prompt_ids"], rows[0]["completion_ids"]) == (ids(prompt), SALT[:-1])
    header = Path(f"{output}.provenance").read_text()
    assert json.loads(header)["settings"]["model"]["served"]
    assert "127.0.0.1" not in header
    # It is finished, and so needs no server.
    assert psc_capture.generate(prompts, str(folder), output, api_base=address)
    with pytest.raises(PscError, match="made with other settings"):
        psc_capture.generate(prompts, str(folder), output, api_base=address, endpoint="chat")


def test_a_known_server_gets_messages_if_the_tokeniser_is_not_at_hand(prompts, tmp_path, capsys):
    with (
        completions_server(lambda request: SALT, WORDS, {"id": "m"}) as (address, requests),
        pytest.raises(PscError, match="failed"),  # This server has no chat endpoint.
    ):
        psc_capture.generate(prompts, str(tmp_path), tmp_path / "c.jsonl", api_base=address)
    assert "gets messages, and not token ids" in capsys.readouterr().err
    assert not requests


def test_guesses_of_a_server_are_recorded_as_such_and_never_mixed(store, llama, tmp_path):
    output = tmp_path / "guesses.parquet"
    first_half = Workers(shard=(0, 2), part_size=4)
    with completions_server(lambda request: SALT, WORDS, {"id": llama}) as (address, requests):
        with pytest.raises(PscError, match="cannot take a transplant"):
            decode(store.path, "continuation", output, api_base=address)
        assert not requests
        decode(store.path, "regenerated", output, api_base=address, workers=first_half)
        with pytest.raises(PscError, match="dtype was server"):
            decode(store.path, "regenerated", output, workers=Workers(part_size=4))
        decode(store.path, "regenerated", output, api_base=address, workers=Workers(part_size=4))
    assert {row["text"] for row in rows_of(output)} == {"salt fog"}
    assert internal.earlier_provenance(output).settings["dtype"] == "server"


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--api-base http://127.0.0.1:9/v1 --dtype bfloat16", "--dtype cannot take effect"),
        ("--concurrency 4", "--concurrency cannot take effect"),
        ("--api-base 127.0.0.1:9", "must be an address"),
    ],
)
def test_decode_refuses_flags_that_cannot_take_effect(psc, store, flags, message):
    said = psc(
        "decode", store.path, "--decoder", "blank", "-o", "g.jsonl", *flags.split(), fails=True
    )
    assert message in said.err
