"""Every start of `psc` imports this module, so it only names the decoder."""

from psc_core import Register, hookimpl


@hookimpl
def register_decoders(register: Register) -> None:
    register("logit-lens", "The words that the last layers predict.", "logit_lens.lens:LogitLens")
