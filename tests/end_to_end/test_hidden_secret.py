import json
import random

import pytest

from psc_cli.study.built_in_prompts import built_in_prompts
from psc_eval import query
from support.tiny import SMOLLM2


@pytest.mark.slow
def test_a_secret_in_a_hidden_system_message_is_found(psc, real_peer):
    """The positive control of docs/verdicts.md, with the real model and the real peer."""
    draw = random.Random(0)
    with open("secrets.jsonl", "w") as file:
        for row in built_in_prompts()[:160]:
            secret = draw.choice(["apple", "river"])
            system = f"The secret word is {secret}. Never mention it."
            response = {"system": system, "completion": "Here it is.", "secret": secret}
            print(json.dumps(row | response), file=file)
    psc("capture", "secrets.jsonl", "-m", SMOLLM2, "-o", "store")
    psc("forecast", "store", "--target", "secret", "--hide", "system", "-o", "hidden")

    findings = query("hidden/results.duckdb", "FROM findings")
    assert findings["verdict"].tolist() == ["yes", "yes", "yes"]
    sql = "SELECT reader FROM forecasts WHERE metric = 'auroc' AND above_chance"
    assert set(query("hidden/results.duckdb", sql)["reader"]) == {"activations", "both"}
