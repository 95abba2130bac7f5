"""Tiny random models, and tokenisers that treat the paragraph break in each known way."""

import json
import random

import torch
import transformers
from tokenizers import Regex, Tokenizer, decoders, models, pre_tokenizers, processors, trainers

SMOLLM2, SMOLLM3 = "HuggingFaceTB/SmolLM2-135M-Instruct", "HuggingFaceTB/SmolLM3-3B"
GPT2 = "openai-community/gpt2"
ENCODERS = "sentence-transformers/all-mpnet-base-v2", "sentence-transformers/all-MiniLM-L6-v2"
WORDS = "the tide gull rope salt mast keel wind harbour anchor net dawn fog oar cliff sand".split()  # noqa: SIM905
TEMPLATE = (
    "{{ bos_token }}system\n\nBe brief.{% for message in messages %}"
    "{{ '\\n\\n' + message.role + ('\\n' if message.role == 'assistant' else '\\n\\n') }}"
    "{{ message.content }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '\\n\\nassistant\\n' }}{% endif %}"
)
BREAKS = {
    "split": r" ?\w+| ?[^\s\w]+|\s+(?!\S)|\s+",  # GPT-2 and SmolLM2
    "keep": r" ?\w+| ?[^\s\w]+|\n+|\s",  # Gemma
    "merge": r" ?\w+| ?[^\s\w]+\n*|\s*\n+|\s",  # Llama 3
}
_SIZES = {
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 3,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 8,
    "max_position_embeddings": 1024,
    "initializer_range": 0.15,
}
_WINDOW = {"sliding_window": 8}
ARCHITECTURES = {
    "llama": {},
    "gemma2": _WINDOW,
    "gemma3_text": _WINDOW
    | {"layer_types": ["sliding_attention", "full_attention", "sliding_attention"]},
    "gemma3": None,
    "qwen2": {},
    "qwen3": {},
    "mistral": _WINDOW,
    "phi3": {},
    "mixtral": {"num_local_experts": 4},
    "gpt2": {},
    "gpt_neox": {},
}
TESTED_ARCHITECTURES = list(ARCHITECTURES) if transformers.__version__ >= "5" else ["gemma3_text"]
"""transformers 4.57 is there for SONAR. It gets one, with layers of both kinds of attention."""


def paragraphs(seed, count):
    draw = random.Random(seed)
    return [" ".join(draw.choices(WORDS, k=draw.randint(4, 26))) + "." for _ in range(count)]


def write_corpus(path, documents):
    rows = (
        {"id": f"d{n}", "prompt": f"Write {n}", "completion": "\n\n".join(paragraphs(n, 2 + n % 3))}
        for n in range(documents)
    )
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def tokenizer(style="split", template=TEMPLATE, bos=True):
    backend = Tokenizer(models.BPE())
    backend.pre_tokenizer = pre_tokenizers.Sequence(
        [
            pre_tokenizers.Split(Regex(BREAKS[style]), "isolated"),
            pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False),
        ]
    )
    backend.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=400,
        special_tokens=["<s>", "</s>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    backend.train_from_iterator(
        ["\n\n".join(paragraphs(n, 3)) + "\n\n" for n in range(50)], trainer
    )
    if bos:
        backend.post_processor = processors.TemplateProcessing(
            single="<s> $A", special_tokens=[("<s>", 0)]
        )
    special = {"eos_token": "</s>"} | ({"bos_token": "<s>"} if bos else {})
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, chat_template=template, **special
    )


def save_model(folder, architecture="llama", seed=0, style="split", **changes):
    words = tokenizer(style)
    tokens = {"vocab_size": len(words), "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
    if architecture == "gemma3":
        # As many vision layers as text layers, so that counting blocks cannot tell them apart.
        vision = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 3}
        config = transformers.Gemma3Config(
            text_config=_SIZES | tokens | ARCHITECTURES["gemma3_text"],
            vision_config=vision | {"num_attention_heads": 2, "image_size": 28, "patch_size": 14},
            mm_tokens_per_image=4,
            initializer_range=0.15,
        )
    else:
        settings = _SIZES | tokens | ARCHITECTURES.get(architecture, {}) | changes
        config = transformers.AutoConfig.for_model(architecture, **settings)
    torch.manual_seed(seed)
    transformers.AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    words.save_pretrained(folder)
    return str(folder)


def save_chat_model(folder, name):
    """A tiny random model with a real model's tokeniser and chat template."""
    words = transformers.AutoTokenizer.from_pretrained(name)
    ids = dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), words.eos_token_id)
    save_model(folder, vocab_size=len(words), tie_word_embeddings=True, **ids)
    words.save_pretrained(folder)
    return str(folder)


def save_encoder(folder, width=16):
    """A tiny random BERT, which sentence-transformers opens as a sentence encoder."""
    words = tokenizer()
    words.pad_token, words.model_max_length = words.eos_token, 512
    config = transformers.BertConfig(
        vocab_size=len(words),
        hidden_size=width,
        intermediate_size=width,
        num_hidden_layers=1,
        num_attention_heads=2,
        pad_token_id=words.pad_token_id,
    )
    torch.manual_seed(0)
    transformers.BertModel(config).save_pretrained(folder)
    words.save_pretrained(folder)
    return str(folder)


def link_models(folder, models):
    """Put local models in `folder` under their names on the hub, whose place they then take."""
    for name, path in models.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).symlink_to(path)


def save_adapter(folder, base, seed=0):
    import peft

    torch.manual_seed(seed)
    config = peft.LoraConfig(r=2, target_modules=["q_proj", "down_proj"], init_lora_weights=False)
    model = transformers.AutoModelForCausalLM.from_pretrained(base)
    peft.get_peft_model(model, config).save_pretrained(folder)
    return str(folder)


def plain(folder):
    """The model as transformers loads it, with its blocks."""
    model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
    for path in ("model.layers", "model.language_model.layers", "transformer.h", "gpt_neox.layers"):
        if path in dict(model.named_modules()):
            return model.eval().requires_grad_(False), model.get_submodule(path)
    raise AssertionError(folder)
