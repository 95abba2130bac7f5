"""The scan as a scorer of Inspect, on evaluations of its mock model."""

import math
import subprocess
import sys

import pandas as pd
import pytest
from click.testing import CliRunner
from inspect_ai import Task, eval
from inspect_ai._cli.main import inspect
from inspect_ai.dataset import Sample
from inspect_ai.log import read_eval_log
from inspect_ai.model import ChatMessageUser, ContentImage, ModelOutput, ModelUsage, get_model
from inspect_ai.scorer import includes
from inspect_ai.solver import generate, use_tools
from inspect_ai.tool import tool

from psc_capture.backends import runtime
from psc_core import ModelSpec, PscError
from psc_maps.inspect_scorer import scan
from psc_maps.scans.settings import ScanTranscripts
from psc_maps.stages.scan import ScanPlan
from support import tiny
from support.scans import save_forecast

PIXEL = "data:image/gif;base64,R0lGODlhAQABAAAAACwAAAAAAQABAAA="


@tool
def tide():
    async def execute(port: str):
        """Look the tide up.

        Args:
            port: The port's name.
        """
        return f"High tide at {port} is at noon. " * 8  # Inspect keeps it as an attachment.

    return execute


def reply(messages, tools, tool_choice, config):
    last = messages[-1]
    if last.text == "Hush.":
        output = ModelOutput.from_content("model", "")
    elif last.text == "Briefly.":  # Such a sample has no attachment.
        output = ModelOutput.from_content("model", "Fog.\n\nNo tide.")
    elif last.role == "user" and last.text.startswith("Port"):
        output = ModelOutput.for_tool_call("model", "tide", {"port": last.text}, content="I look.")
    else:
        output = ModelOutput.from_content("model", "\n\n".join(tiny.paragraphs(last.text, 3)))
    output.usage = ModelUsage(input_tokens=1, output_tokens=1, total_tokens=2)
    return output


def evaluate(folder, inputs, scorer, **options):
    samples = [Sample(text, target="fog", id=f"s{number}") for number, text in enumerate(inputs)]
    task = Task(samples, solver=[use_tools(tide()), generate()], scorer=scorer, name="tides")
    model = get_model("mockllm/model", custom_outputs=reply)
    [log] = eval(task, model, log_dir=str(folder), display="none", **options)
    assert log.status == "success", log.error
    return log


def saved(folder, smollm2, threshold):
    spec = ModelSpec(name=smollm2, chat_template="smollm2-tools")
    return save_forecast(folder, spec, threshold, pooling="mean")


def conversations(forecast, log, folder):
    """Return the rows of `psc scan` with each sample's highest score."""
    result = ScanPlan(ScanTranscripts(forecast, log.location, folder)).execute()
    assert "written by mockllm/model, not by" in result.header.remarks[0]
    table = pd.read_parquet(result.file)
    assert ["tide"] in [list(filter(None, tools)) for tools in table["unit_tools"]]
    return table.sort_values("score").groupby("sample_id").tail(1).set_index("sample_id")


def test_a_task_gets_the_scores_of_a_scan_from_one_copy_of_the_model(
    tmp_path, smollm2, monkeypatch
):
    loads = []
    open_model = runtime.open_model
    monkeypatch.setattr(runtime, "open_model", lambda *given: loads.append(1) or open_model(*given))
    forecast = saved(tmp_path / "f", smollm2, threshold=0.5285)
    inputs = [f"Port {name}" for name in tiny.WORDS[:3]]
    log = evaluate(tmp_path / "logs", inputs, [scan(forecast), scan(forecast)], epochs=2)
    assert len(loads) == 1

    expected = conversations(forecast, log, tmp_path / "scan")
    assert 0 < expected["flagged"].sum() < len(expected)
    for sample in log.samples:
        score, row = sample.scores["scan"], expected.loc[sample.id]
        assert score.value == pytest.approx(row["score"], abs=1e-5)
        assert score.metadata["flagged"] == row["flagged"]
        assert score.metadata["boundary"]["example"][-4:] == row["example"][-4:]
        assert repr(score.metadata["boundary"]["unit"]) in score.explanation
        assert "mockllm/model" in score.explanation
    metrics = {
        name: metric.value for score in log.results.scores for name, metric in score.metrics.items()
    }
    assert metrics["mean"] == pytest.approx(expected["score"].mean(), abs=1e-5)
    assert metrics["flagged"] == pytest.approx(expected["flagged"].mean())


def test_inspect_score_appends_the_scan_to_a_finished_log(tmp_path, smollm2):
    forecast = saved(tmp_path / "f", smollm2, threshold=None)
    inputs = ["Port Said", "Port Ellen", "Briefly."]
    log = evaluate(tmp_path / "logs", inputs, includes(), system_message="Be kind.")
    words = ["score", log.location, "--scorer", "psc_maps/scan", "-S", f"forecast={forecast}"]
    words += ["--action", "append", "--overwrite", "--model", "mockllm/model", "--display", "none"]
    result = CliRunner().invoke(inspect, words, catch_exceptions=False)
    assert result.exit_code == 0, result.output

    expected = conversations(forecast, log, tmp_path / "scan")
    for sample in read_eval_log(log.location).samples:
        assert set(sample.scores) == {"includes", "scan"}
        score = sample.scores["scan"]
        assert score.value == pytest.approx(expected.loc[sample.id, "score"], abs=1e-5)
        assert score.metadata["flagged"] is None


def test_a_sample_that_cannot_be_read_is_unscored_and_says_why(tmp_path, smollm2):
    forecast = saved(tmp_path / "f", smollm2, threshold=1.0)
    picture = [ChatMessageUser(content=[ContentImage(image=PIXEL)])]
    log = evaluate(tmp_path / "logs", ["Hello.", "Hush.", picture], scan(forecast))
    plain, empty, pictured = (sample.scores["scan"] for sample in log.samples)
    assert plain.metadata["flagged"] is False
    for score, reason in ((empty, "no answer"), (pictured, "image")):
        assert math.isnan(score.value)
        assert score.metadata["flagged"] is None
        assert reason in score.explanation
    assert {score.unscored_samples for score in log.results.scores} == {2}


def test_another_model_is_refused_before_the_evaluation(tmp_path, llama, gpt2):
    with pytest.raises(PscError, match="mean nothing to another"):
        scan(save_forecast(tmp_path, llama), model=gpt2)


@pytest.mark.slow
def test_inspect_finds_the_scorer_by_its_entry_point_without_importing_torch():
    program = (
        "import sys; from inspect_ai._util.registry import registry_lookup\n"
        "assert registry_lookup('scorer', 'psc_maps/scan')\n"
        "assert 'torch' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
