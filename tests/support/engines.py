"""Serving engines on loopback, and a tiny model that llama.cpp can load."""

import json
import socket
import subprocess
import time
from contextlib import contextmanager
from urllib.request import ProxyHandler, Request, build_opener

import gguf

START_SECONDS = 120


def write_gguf(model, path):
    """`model` is a Qwen2, whose weights llama.cpp takes as they are."""
    config = model.config
    writer = gguf.GGUFWriter(path, "qwen2")
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    # A random model's own tokens would not be UTF-8, which the server refuses to send.
    writer.add_token_list([f"t{number}" for number in range(config.vocab_size)])
    writer.add_token_merges(["t 1"])
    writer.add_eos_token_id(config.eos_token_id)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN2, config.num_hidden_layers)
    for name, weight in model.state_dict().items():
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), weight.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


@contextmanager
def serving(*command):
    """Start an engine on a free port, and yield a function that posts JSON to one of its routes."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    def call(route, **body):
        data = json.dumps(body).encode() if body else None
        request = Request(f"http://127.0.0.1:{port}{route}", data, {"Content-Type": "application/json"})
        with build_opener(ProxyHandler({})).open(request, timeout=START_SECONDS) as response:
            return json.load(response)

    with subprocess.Popen([*map(str, command), "--host", "127.0.0.1", "--port", str(port)]) as engine:
        try:
            _wait_until_healthy(engine, call)
            yield call
        finally:
            engine.kill()


def _wait_until_healthy(engine, call):
    deadline = time.monotonic() + START_SECONDS
    while engine.poll() is None and time.monotonic() < deadline:
        try:
            return call("/health")
        except OSError:
            time.sleep(0.2)
    raise AssertionError(f"{engine.args[0]} did not start")
