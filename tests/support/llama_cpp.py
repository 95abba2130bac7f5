"""llama.cpp's own server on loopback, with a tiny model of transformers as its GGUF file."""

import json
import socket
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

from safetensors.numpy import load_file

_START_SECONDS = 120


def write_gguf(folder, file):
    """Convert a Llama from `tiny.save_model`, in float32."""
    import gguf

    config = json.loads(Path(folder, "config.json").read_text())
    layers = config["num_hidden_layers"]
    writer = gguf.GGUFWriter(file, "llama")
    writer.add_block_count(layers)
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])

    tokenizer = json.loads(Path(folder, "tokenizer.json").read_text())
    vocabulary = tokenizer["model"]["vocab"]
    tokens = sorted(vocabulary, key=vocabulary.get)
    special = {token["content"] for token in tokenizer["added_tokens"]}
    kinds = gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    writer.add_token_types(
        [kinds.CONTROL if token in special else kinds.NORMAL for token in tokens]
    )
    writer.add_token_merges([" ".join(pair) for pair in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(True)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layers)
    for name, weight in load_file(Path(folder, "model.safetensors")).items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            weight = _interleaved(weight, config["head_dim"])
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), weight)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return file


def _interleaved(weight, head_dim):
    """llama.cpp rotates neighbouring values of a head, and transformers its two halves."""
    halves = weight.reshape(-1, 2, head_dim // 2, weight.shape[1])
    return halves.swapaxes(1, 2).reshape(weight.shape)


@contextmanager
def llama_server(file, *flags):
    """Yields the address of a `llama-server` from PATH that serves this file in float32."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["llama-server", "--model", file, "--host", "127.0.0.1", "--port", port]
    command += ["--threads", 1, "--cache-type-k", "f32", "--cache-type-v", "f32"]
    command += ["--flash-attn", "off", "--metrics", "--offline", *flags]
    log_file = Path(f"{file}.log")
    with log_file.open("w") as log:
        process = subprocess.Popen(list(map(str, command)), stdout=log, stderr=log)
    try:
        address = f"http://127.0.0.1:{port}/v1"
        deadline = time.monotonic() + _START_SECONDS
        while not _is_ready(address):
            assert process.poll() is None, log_file.read_text()
            assert time.monotonic() < deadline, log_file.read_text()
            time.sleep(0.05)
        yield address
    finally:
        process.kill()
        process.wait()


def _get(address, path):
    with build_opener(ProxyHandler({})).open(address.removesuffix("/v1") + path) as reply:
        return reply.read().decode()


def _is_ready(address):
    try:
        _get(address, "/health")
    except OSError:
        return False
    return True


def tokens_so_far(address):
    """How many prompt tokens the server has computed, and how many it has written."""
    lines = _get(address, "/metrics").splitlines()
    counters = dict(line.split() for line in lines if not line.startswith("#"))
    names = "llamacpp:prompt_tokens_total", "llamacpp:tokens_predicted_total"
    return tuple(int(float(counters[name])) for name in names)
