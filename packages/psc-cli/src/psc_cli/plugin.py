"""Registers the commands of psc-core, and those that combine the stages of several packages."""

from psc_core import Register, hookimpl

OUR_PACKAGES = ("psc-core", "psc-capture", "psc-maps", "psc-eval", "psc-cli")
PROBES = {
    "layers": "Mix two prompts' streams by layer, and see which one the guess follows.",
    "tokens": "Decode at each token around a boundary.",
    "breaks": "Insert a paragraph break early or late, and see where the model turns.",
    "steer": "In the full context, move the boundary's stream towards another prompt's.",
}
"""The two-topic probes, each with its line of help."""


@hookimpl
def register_stages(register: Register) -> None:
    register(
        "decode",
        "Guess from stored activations what the model wrote next.",
        "psc_core.internal:Decode",
        plan="psc_core.internal:DecodePlan",
    )
    register(
        "fit",
        "Train a decoder, such as the oracle, on stored activations.",
        "psc_core.internal:FitDecoder",
        plan="psc_core.internal:FitDecoderPlan",
    )
    register(
        "probe horizon",
        "Map the stream to units further and further ahead.",
        "psc_cli.settings:ProbeHorizon",
        plan="psc_cli.stages:ProbeHorizonPlan",
    )


@hookimpl
def register_commands(register: Register) -> None:
    register(
        "run",
        "Run a whole study, and say what it found.",
        "psc_cli.settings:RunStudy",
        plan="psc_cli.stages:RunStudyPlan",
    )
    register(
        "probe",
        "Ask in which layers and tokens the next topic is held.",
        "psc_core.internal:CommandGroup",
    )
    for name, help in PROBES.items():
        register(f"probe {name}", help, f"psc_cli.commands:{name}")
    register(
        "peek",
        "Watch a model write, with a guess before each paragraph.",
        "psc_core.internal:Peek",
        plan="psc_core.internal:PeekPlan",
    )
    register(
        "plugins",
        "List the decoders, scorers and other parts that are installed.",
        "psc_cli.commands:list_plugins",
    )
