"""The built-in units and importers, registered as any plugin's are."""

from psc_core.registry.hooks import Register, hookimpl


@hookimpl
def register_units(register: Register) -> None:
    for name, help, factory in (
        ("paragraph", "Up to a blank line that is not inside fenced code.", "units:Paragraph"),
        ("line", "Up to a line's end.", "units:Line"),
        ("sentence", "A sentence, a heading, or a block of code or LaTeX.", "sentences:Sentence"),
        ("turn", "A whole section of a response.", "units:Turn"),
        ("tokens", "So many tokens, as in tokens:16.", "units:Tokens"),
    ):
        register(name, help, f"psc_core.text.{factory}")


@hookimpl
def register_importers(register: Register) -> None:
    for name, help, factory in (
        ("inspect", "Inspect's logs, as .eval or JSON.", "inspect_logs:InspectLogs"),
        ("lm-eval", "lm-evaluation-harness's sample files.", "lm_eval_samples:LmEvalSamples"),
        ("openai-batch", "A batch's input with its output.", "openai_batch:OpenAiBatch"),
        ("datasets", "Data sets by hf:// path, or saved by `datasets`.", "hf_datasets:Datasets"),
        ("sharegpt", "Messages with `from` and `value`.", "sharegpt:ShareGpt"),
        ("parascopes", "The tables that the ParaScopes authors publish.", "parascopes:ParaScopes"),
    ):
        register(name, help, f"psc_core.corpus.importers.{factory}")
