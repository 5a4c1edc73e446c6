"""Serving engines on loopback, and a tiny model that they can load."""

import importlib.util
import json
import os
import re
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.error import HTTPError
from urllib.request import ProxyHandler, Request, build_opener

import gguf
import torch

from langfir.serving.lora import Factors, Outlet

START_SECONDS = 120
STOP_SECONDS = 30


def write_gguf(model, path, tokenizer=None, *, tensor_type="F32", architecture="qwen2", settings=None):
    """`model` is a Qwen2, whose weights llama.cpp takes as they are. Only with `tokenizer` can an engine read text."""
    config = model.config
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_embedding_length(config.hidden_size)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    if tokenizer is None:
        # A random model's own tokens would not be UTF-8, which the server refuses to send.
        writer.add_token_list([f"t{number}" for number in range(config.vocab_size)])
        writer.add_token_merges(["t 1"])
    else:
        _add_vocabulary(writer, tokenizer)
    for key, value in (settings or {}).items():
        writer.add_key_value(key, value, gguf.GGUFValueType.get_type(value))
    writer.add_eos_token_id(config.eos_token_id)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.QWEN2, config.num_hidden_layers)
    for name, weight in model.state_dict().items():
        stored_type = gguf.GGMLQuantizationType[tensor_type if weight.ndim == 2 else "F32"]
        stored = gguf.quantize(weight.numpy(), stored_type)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight", ".bias")), stored, raw_dtype=stored_type)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _add_vocabulary(writer, tokenizer):
    tokens = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    special = tokenizer.get_added_vocab()
    writer.add_token_list(tokens)
    writer.add_token_types([gguf.TokenType.CONTROL if token in special else gguf.TokenType.NORMAL for token in tokens])
    writer.add_token_merges(
        [" ".join(pair) for pair in json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"]]
    )
    writer.add_bos_token_id(tokenizer.bos_token_id or 0)


def trl_template(name):
    """Return a real model's chat template, of those that TRL ships."""
    folder = Path(importlib.util.find_spec("trl").origin).parent / "chat_templates"
    return (folder / f"{name}.jinja").read_text(encoding="utf-8")


def outlets_of(model, endings=("o_proj", "down_proj")):
    """Return an outlet for each module whose name has one of `endings`."""
    found = [(name, module) for name, module in model.named_modules() if name.endswith(endings)]
    return [Outlet(int(re.search(r"\d+", name)[0]), name, module) for name, module in found]


def random_adapter(outlets, seed=0, rank=4):
    """Return factors that are large enough to change a tiny model's answers."""
    generator = torch.Generator().manual_seed(seed)
    adapter = []
    for outlet in outlets:
        width, inputs = outlet.weight.shape
        down, up = (torch.randn(size, generator=generator) / 4 for size in [(rank, inputs), (width, rank)])
        adapter.append(Factors(outlet, down, up))
    return adapter


@contextmanager
def serving(*command):
    """Start an engine on a free port, and yield a function that posts JSON to one of its routes."""
    port = _free_port()
    with _running([*command, "--host", "127.0.0.1", "--port", port], port, "/health") as call:
        yield call


class Ollama:
    """A running Ollama. `call` posts JSON to one of its routes."""

    def __init__(self, call, environment, threads):
        self.call = call
        self.environment = environment
        self.threads = threads

    def create(self, name, folder):
        """Run `ollama create` on the Modelfile in `folder`."""
        command = ["ollama", "create", name]
        done = subprocess.run(command, cwd=folder, env=self.environment, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    def chat(self, name, messages, options=None, **request):
        """Return the whole reply of /api/chat."""
        options = {"num_thread": self.threads, **(options or {})}
        return self.call("/api/chat", model=name, messages=messages, options=options, stream=False, **request)

    def prompt(self, name, messages, **request):
        """Return the text that the model would be given."""
        reply = self.chat(name, messages, _debug_render_only=True, truncate=False, **request)
        return reply["_debug_info"]["rendered_template"]


@contextmanager
def ollama(threads=1):
    """Start Ollama on a free port, with an empty home and no cloud, and yield it."""
    port = _free_port()
    with tempfile.TemporaryDirectory() as home:
        environment = {name: value for name, value in os.environ.items() if not name.startswith("OLLAMA_")}
        environment |= {"HOME": home, "OLLAMA_MODELS": os.path.join(home, "models"), "OLLAMA_NO_CLOUD": "1"}
        environment |= {"OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_MAX_LOADED_MODELS": "1", "NO_PROXY": "127.0.0.1"}
        with _running(["ollama", "serve"], port, "/api/version", environment) as call:
            yield Ollama(call, environment, threads)


def _free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextmanager
def _running(command, port, health_route, environment=None):
    def call(route, **body):
        data = json.dumps(body).encode() if body else None
        request = Request(f"http://127.0.0.1:{port}{route}", data, {"Content-Type": "application/json"})
        try:
            with build_opener(ProxyHandler({})).open(request, timeout=START_SECONDS) as response:
                return json.load(response)
        except HTTPError as error:
            raise OSError(f"{route} answered {error.code}: {error.read().decode()}") from error

    with subprocess.Popen(list(map(str, command)), env=environment) as engine:
        try:
            _wait_until_healthy(engine, call, health_route)
            yield call
        finally:
            engine.terminate()  # Ollama then stops its runners, which would outlive a kill.
            try:
                engine.wait(STOP_SECONDS)
            finally:
                engine.kill()


def _wait_until_healthy(engine, call, route):
    deadline = time.monotonic() + START_SECONDS
    while engine.poll() is None and time.monotonic() < deadline:
        try:
            return call(route)
        except OSError:
            time.sleep(0.2)
    raise AssertionError(f"{engine.args[0]} did not start")
