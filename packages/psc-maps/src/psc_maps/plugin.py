"""What psc-maps adds to `psc`."""

from psc_core.hooks import Register, hookimpl


@hookimpl
def register_commands(register: Register) -> None:
    register("map", "Fit, sweep and inspect maps.", "psc_maps.commands:map_group")


@hookimpl
def register_decoders(register: Register) -> None:
    register(
        "map", "Predict the paragraph's vector, and decode it.", "psc_maps.decoders:MapDecoder"
    )
    register("guided", "Continuation, steered to the topic by a map.", "psc_maps.guided:Guided")
    register(
        "auto-decoded",
        "Baseline: the reference through the autoencoder and back.",
        "psc_maps.decoders:AutoDecoded",
    )


@hookimpl
def register_autoencoders(register: Register) -> None:
    for name, help, factory in (
        (
            "keyword-writer",
            "A sentence embedding, written up by a small model.",
            "keyword_writer:KeywordWriter",
        ),
        (
            "nearest-paragraph",
            "A sentence embedding, decoded as the nearest training paragraph.",
            "nearest_paragraph:NearestParagraph",
        ),
        ("sonar", "Meta's SONAR, as in the post. Non-commercial.", "sonar:Sonar"),
    ):
        register(name, help, f"psc_maps.autoencoders.{factory}")
