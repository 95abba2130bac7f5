"""What a model's `generation_config.json` asks for, in psc's terms."""

from typing import Any

_NOT_FOLLOWED = {
    "typical_p": 1,
    "num_beams": 1,
    "guidance_scale": 1,
    "encoder_repetition_penalty": 1,
    "top_h": None,
    "epsilon_cutoff": None,
    "eta_cutoff": None,
    "penalty_alpha": None,
    "no_repeat_ngram_size": None,
    "min_length": None,
    "min_new_tokens": None,
    "bad_words_ids": None,
    "suppress_tokens": None,
    "begin_suppress_tokens": None,
    "forced_bos_token_id": None,
    "forced_eos_token_id": None,
    "exponential_decay_length_penalty": None,
    "sequence_bias": None,
    "stop_strings": None,
    "watermarking_config": None,
}
"""The settings that psc cannot follow, each with the value that turns it off, as 0 does too."""
_TRANSFORMERS_DEFAULTS = {"temperature": 1.0, "top_k": 50, "top_p": 1.0, "min_p": 0.0}


def end_tokens(config: Any) -> list[int]:
    """The tokens with which the model ends a response."""
    tokens = config.eos_token_id
    if tokens is None:
        return []
    return [tokens] if isinstance(tokens, int) else list(tokens)


def sampling_settings(config: Any) -> dict[str, Any]:
    """The fields of `Sampling` with which psc draws as transformers' `generate` would."""
    settings = dict(_TRANSFORMERS_DEFAULTS)
    if config.do_sample:
        for name in settings:
            if getattr(config, name) is not None:
                settings[name] = getattr(config, name)
    else:
        settings["temperature"] = 0.0
    return settings | {"repetition_penalty": config.repetition_penalty or 1.0}


def not_followed(config: Any) -> list[str]:
    """The settings that psc has no way to follow, each as `name=value`."""
    asked = []
    for name, neutral in _NOT_FOLLOWED.items():
        value = getattr(config, name, None)
        if value and value != neutral:
            asked.append(f"{name}={value!s:.40}")
    return asked
