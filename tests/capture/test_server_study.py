"""One setting of a study sends to a server all that it can write."""

from pathlib import Path

from psc_core import internal
from support import tiny
from support.completions_server import completions_server
from support.tables import write_jsonl

STUDY = """
model = '{model}'
model_options.dtype = "float32"
prompts = "prompts.jsonl"
contest = false
capture.held_out = 0.3
sampling.max_new_tokens = 3
eval.scorers = ["length"]
[decoders]
continuation = {{}}
regenerated = {{}}
blank = {{}}
cheat = {{ options.k = 1, api_base = "" }}
"""


def test_a_study_has_the_server_write_all_that_needs_no_activations(psc, llama):
    words = tiny.tokenizer()

    def script(request):
        text = "\n\n".join(tiny.paragraphs(request["seed"], 3))
        return [*words.encode(text, add_special_tokens=False), words.eos_token_id]

    write_jsonl(Path("prompts.jsonl"), [{"prompt": word} for word in tiny.WORDS])
    Path("study.toml").write_text(STUDY.format(model=llama))
    with completions_server(script, words, {"id": llama}) as (address, _):
        psc("run", "study.toml", "-o", "out", "--api-base", address)
    assert internal.earlier_provenance(Path("out/corpus.jsonl")).settings["model"]["served"]
    precisions = {
        file.stem: internal.earlier_provenance(file).settings["dtype"]
        for file in Path("out/predictions").glob("*.parquet")
    }
    local = dict.fromkeys(["continuation", "cheat"], "float32")
    assert precisions == local | dict.fromkeys(["regenerated", "blank"], "server")
