"""What psc-maps adds to `psc`."""

from psc_core import Register, hookimpl


@hookimpl
def register_stages(register: Register) -> None:
    register(
        "map fit",
        "Fit a map on a store's training split.",
        "psc_maps.settings:FitMap",
        plan="psc_maps.stages.fit_map:FitMapPlan",
    )
    register(
        "forecast",
        "Forecast what the model will do, beside what the text gives.",
        "psc_maps.forecasts.settings:FitForecast",
        plan="psc_maps.stages.forecast:ForecastPlan",
    )
    register(
        "scan",
        "Rank new transcripts by a saved forecast.",
        "psc_maps.scans.settings:ScanTranscripts",
        plan="psc_maps.stages.scan:ScanPlan",
    )
    register(
        "resample",
        "Map where each response could have gone, by rollouts.",
        "psc_maps.rollouts.settings:Resample",
        plan="psc_maps.stages.resample:ResamplePlan",
    )
    register(
        "contest",
        "Ask whether the activations add to the text, and to other models'.",
        "psc_maps.contests.settings:Contest",
        plan="psc_maps.stages.contest:ContestPlan",
    )


@hookimpl
def register_commands(register: Register) -> None:
    register(
        "map",
        "Fit and inspect maps, which predict the next text's meaning.",
        "psc_core.internal:CommandGroup",
    )
    register("map sweep", "Fit a map for each combination of choices.", "psc_maps.commands:sweep")
    register("map info", "Show how a map was fitted, and its losses.", "psc_maps.commands:info")


@hookimpl
def register_decoders(register: Register) -> None:
    for name, help, factory in (
        ("map", "Predict the paragraph's vector, and decode it.", "map:MapDecoder"),
        ("guided", "Continuation, steered to the topic by a map.", "guided:Guided"),
        ("oracle", "An adapter, trained to write from the activations.", "oracle:Oracle"),
        ("auto-decoded", "Baseline: the reference, encoded and decoded.", "map:AutoDecoded"),
    ):
        register(name, help, f"psc_maps.decoders.{factory}")


@hookimpl
def register_autoencoders(register: Register) -> None:
    for name, help, factory in (
        ("keyword-writer", "A small model writes up an embedding.", "keyword_writer:KeywordWriter"),
        ("nearest-paragraph", "Looks up a training text.", "nearest_paragraph:NearestParagraph"),
        ("sonar", "Meta's SONAR. Its licence is non-commercial.", "sonar:Sonar"),
    ):
        register(name, help, f"psc_maps.autoencoders.{factory}")


@hookimpl
def register_readers(register: Register) -> None:
    for name, help, factory in (
        ("activations", "The stream after one layer.", "built_in:Activations"),
        ("words", "TF-IDF of all the visible text.", "words:Words"),
        ("context", "All the visible text, through a sentence encoder.", "built_in:Embedded"),
        ("position", "How far the boundary lies into its document.", "built_in:Position"),
    ):
        register(name, help, f"psc_maps.readers.{factory}")


@hookimpl
def register_outcomes(register: Register) -> None:
    for name, help, factory in (
        ("answer", "The final answer, with equivalent ones put together.", "answers:Answer"),
        ("correct", "correct:LABEL. Whether the answer is the label's.", "answers:Correct"),
        ("mentions", "mentions:WORDS. Whether the rest has these words.", "built_in:Mentions"),
        ("matches", "matches:REGEX. Whether the rest matches.", "built_in:Matches"),
        ("calls", "Whether the rest of the turn calls a tool.", "calls:Calls"),
        ("tool", "Which tool the turn calls next, or none.", "calls:Tool"),
        ("next", "The text of the next unit.", "built_in:Next"),
        ("kind", "Whether the next unit is the first, a heading or body.", "built_in:Kind"),
        ("last", "Whether the next unit is the last of its section.", "built_in:Last"),
        ("remaining", "How many tokens of the section are left.", "built_in:Remaining"),
    ):
        register(name, help, f"psc_maps.outcomes.{factory}")


@hookimpl
def register_rollouts(register: Register) -> None:
    help = "Draws a few rollouts at a time, and reads their outcomes."
    register("live", help, "psc_maps.rollouts.live:LiveRollouts")
