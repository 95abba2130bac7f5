"""What psc-capture adds to `psc`."""

from psc_core import Register, hookimpl


@hookimpl
def register_stages(register: Register) -> None:
    register(
        "prompts",
        "Turn chunks of web text into writing prompts.",
        "psc_capture.settings:WritePrompts",
        plan="psc_capture.stages:WritePromptsPlan",
    )
    register(
        "generate",
        "Have a model write responses to your prompts.",
        "psc_capture.settings:Generate",
        plan="psc_capture.stages:GeneratePlan",
    )
    register(
        "capture",
        "Store a model's activations before each paragraph or sentence.",
        "psc_capture.settings:Capture",
        plan="psc_capture.stages:CapturePlan",
    )
    register(
        "intervene",
        "Store the altered activations of a probe, to decode yourself.",
        "psc_capture.settings:Intervene",
        plan="psc_capture.stages:IntervenePlan",
    )


@hookimpl
def register_decoders(register: Register) -> None:
    for name, help in {
        "continuation": "Transplant the stream into a blank context, and let the model write.",
        "blank": "Baseline: the model writes from a blank context.",
        "cheat": "Baseline: a blank context, then the first k true tokens.",
        "regenerated": "Baseline: the full context, sampled again.",
        "previous": "Control: the previous unit, or the prompt.",
        "steered": "Transplant the stream into the full context, and let the model write.",
    }.items():
        register(name, help, f"psc_capture.decoders:{name.title()}")


@hookimpl
def register_models(register: Register) -> None:
    help = "A transformers model through nnsight, here or on NDIF."
    register("nnsight", help, "psc_capture.backends.nnsight_model:NnsightModel")


@hookimpl
def register_opponents(register: Register) -> None:
    help = "An untrained model and a trained peer, which read a store's text."
    register("transformers", help, "psc_capture.opponents.capture:OpponentCapture")
