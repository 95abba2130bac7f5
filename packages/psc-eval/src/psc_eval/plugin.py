"""What psc-eval adds to `psc`."""

from psc_core import Register, hookimpl


@hookimpl
def register_stages(register: Register) -> None:
    register(
        "eval",
        "Score the guesses, and say what they show.",
        "psc_eval.settings:Evaluate",
        plan="psc_eval.stages:EvaluatePlan",
    )
    register(
        "report",
        "Write the results as one HTML file.",
        "psc_eval.settings:WriteReport",
        plan="psc_eval.stages:WriteReportPlan",
    )


@hookimpl
def register_follow_ups(register: Register) -> None:
    for stage in ("forecast", "resample"):
        register(stage, "Score its tables, and write a report.", "psc_eval.stages:FolderReportPlan")
    register("scan", "Rank its rows, and write a report.", "psc_eval.stages:ScanReportPlan")


@hookimpl
def register_commands(register: Register) -> None:
    register("sql", "Ask the results database a question in SQL.", "psc_eval.commands:sql")
    register(
        "serve",
        "Explore a model's responses in the browser.",
        "psc_eval.settings:Serve",
        plan="psc_eval.workbench.plan:ServePlan",
    )


@hookimpl
def register_scorers(register: Register) -> None:
    for name, help, factory in (
        ("cosine", "Similarity of sentence embeddings.", "neural:Cosine"),
        ("bleu", "Sentence BLEU, from 0 to 100.", "overlap:Bleu"),
        ("rouge", "ROUGE-1, ROUGE-2 and ROUGE-L, with stemming.", "overlap:Rouge"),
        ("bleurt", "A learned similarity score.", "neural:Bleurt"),
        ("rubric", "A language model grades nine axes.", "judge:Judge"),
        ("length", "Characters, and their ratio to the reference's.", "surface:Length"),
        ("fluency", "Perplexity under a small model.", "neural:Fluency"),
        ("repetition", "The share of repeated trigrams.", "surface:Repetition"),
    ):
        register(name, help, f"psc_eval.scorers.{factory}")
