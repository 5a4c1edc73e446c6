"""Stock engines give an export the output that it has under PEFT."""

import copy
import shutil
import subprocess
import sys

import gguf
import pytest
import torch
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoTokenizer

import langfir
from langfir.cli import main
from langfir.serving.gguf_files import GgufModel
from langfir.serving.ollama import modelfile
from support.cli import printed
from support.engines import ollama, outlets_of, random_adapter, serving, trl_template, write_gguf
from support.tiny import TURNS, tiny_acros, tiny_backbone, tiny_clamp, tiny_tokenizer, tiny_vector

pytestmark = [pytest.mark.real, pytest.mark.usefixtures("any_export_will_do")]

QUESTION = [{"role": "user", "content": "Where is the river?"}]
NEW_TOKENS = 6
EXACT = ["--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off", "--threads", "1"]

needs_llama_cpp = pytest.mark.skipif(not shutil.which("llama-server"), reason="put llama.cpp's programs on the PATH")


def answer(model, tokenizer, adapter=None):
    if adapter:
        model = PeftModel.from_pretrained(copy.deepcopy(model), adapter)
    return langfir.complete(model, tokenizer, [QUESTION], max_new_tokens=NEW_TOKENS)[0]


def under_peft(model, adapter):
    rank = len(adapter[0].down)
    config = LoraConfig(r=rank, lora_alpha=rank, target_modules=[factors.outlet.name for factors in adapter])
    adapted = get_peft_model(copy.deepcopy(model), config).get_base_model().eval()
    for outlet, down, up in adapter:
        adapted.get_submodule(outlet.name).lora_A.default.weight.data = down
        adapted.get_submodule(outlet.name).lora_B.default.weight.data = up
    return adapted


@needs_llama_cpp
def test_each_request_to_llama_server_picks_one_adapter_or_none(tmp_path):
    model = tiny_backbone("qwen2")
    tokenizer = tiny_tokenizer(chat_template=TURNS)
    base = write_gguf(model, tmp_path / "model.gguf")
    command = ["llama-server", "--model", base, *EXACT]
    expected = {None: answer(model, tokenizer).tokens}
    for number, vector in enumerate([tiny_clamp("de"), tiny_vector("ja")]):
        folder = tmp_path / vector.language
        langfir.export_lora(model, tokenizer, vector, folder, gguf_model=base, examples=16)
        command += ["--lora", folder / "adapter.gguf"]
        expected[number] = answer(model, tokenizer, folder).tokens
    assert len(set(map(tuple, expected.values()))) == 3

    prompt = tokenizer.apply_chat_template(QUESTION, add_generation_prompt=True)["input_ids"]
    request = {"prompt": prompt, "n_predict": NEW_TOKENS, "temperature": 0, "return_tokens": True}
    with serving(*command) as call:
        for chosen in (0, 1, None, 0):
            scales = [{"id": number, "scale": float(number == chosen)} for number in range(2)]
            assert call("/completion", **request, lora=scales)["tokens"] == expected[chosen]


@needs_llama_cpp
def test_llama_server_applies_an_adapter_on_both_outlets_as_peft_does(tmp_path):
    model = tiny_backbone("qwen2")
    tokenizer = tiny_tokenizer(chat_template=TURNS)
    adapter = random_adapter(outlets_of(model))
    base = GgufModel(write_gguf(model, tmp_path / "model.gguf"), model)
    base.write_adapter(adapter, tmp_path / "adapter.gguf")

    prompt = tokenizer.apply_chat_template(QUESTION, add_generation_prompt=True)["input_ids"]
    with serving("llama-server", "--model", base.path, "--lora", tmp_path / "adapter.gguf", *EXACT) as call:
        served = call("/completion", prompt=prompt, n_predict=NEW_TOKENS, temperature=0, return_tokens=True)["tokens"]
    assert served == answer(under_peft(model, adapter), tokenizer).tokens != answer(model, tokenizer).tokens


@needs_llama_cpp
@pytest.mark.parametrize("quantisation", ["Q2_K", "Q4_K_M"])
def test_a_k_quant_is_recognised_and_its_changed_tensors_become_q8_0(quantisation, tmp_path):
    model = tiny_backbone("qwen2", hidden_size=256, intermediate_size=256, head_dim=64)
    whole = write_gguf(model, tmp_path / "whole.gguf")
    subprocess.run(["llama-quantize", whole, tmp_path / "base.gguf", quantisation, "1"], check=True)
    adapter = random_adapter(outlets_of(model))
    GgufModel(tmp_path / "base.gguf", model).write_merged(adapter, tmp_path / "merged.gguf")

    merged = GgufModel(tmp_path / "merged.gguf", under_peft(model, adapter).apply(_merge))
    types = {name: tensor.tensor_type for name, tensor in merged.tensors.items()}
    assert types["blk.1.ffn_down.weight"] == gguf.GGMLQuantizationType.Q8_0 != types["blk.1.ffn_up.weight"]
    with serving("llama-server", "--model", merged.path, *EXACT) as call:
        assert call("/completion", prompt=[1, 2, 3], n_predict=2, ignore_eos=True)["tokens_predicted"] == 2


def _merge(module):
    if hasattr(module, "lora_A"):
        module.merge()


def test_transformers_serve_answers_with_the_merged_model(tmp_path, monkeypatch):
    model = tiny_backbone()
    tokenizer = tiny_tokenizer(chat_template=TURNS)
    langfir.export_lora(model, tokenizer, tiny_vector(), tmp_path / "lora", examples=16)
    langfir.export_merged(model, tokenizer, tiny_vector(), tmp_path / "merged", examples=16)

    monkeypatch.setenv("HF_HUB_OFFLINE", "1")  # Or the command looks for a newer release.
    name = str(tmp_path / "merged")
    with serving(sys.executable, "-m", "transformers.cli.transformers", "serve", name, "--device", "cpu") as call:
        reply = call("/v1/chat/completions", model=name, messages=QUESTION, max_tokens=NEW_TOKENS, temperature=0)
    served = reply["choices"][0]["message"]["content"].strip()
    assert served == answer(model, tokenizer, tmp_path / "lora").text.strip() != answer(model, tokenizer).text.strip()


def test_transformers_serve_answers_through_the_sense_pathway(tmp_path, monkeypatch):
    model = tiny_acros(gate=3)
    model.tokenizer = tokenizer = tiny_tokenizer(chat_template=TURNS)
    model.save_pretrained(tmp_path)

    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    command = [sys.executable, "-m", "transformers.cli.transformers", "serve", tmp_path, "--trust-remote-code"]
    with serving(*command, "--device", "cpu") as call:
        reply = call(
            "/v1/chat/completions", model=str(tmp_path), messages=QUESTION, max_tokens=NEW_TOKENS, temperature=0
        )
    served = reply["choices"][0]["message"]["content"].strip()
    assert served == answer(model, tokenizer).text.strip() != answer(model.backbone, tokenizer).text.strip()


@pytest.fixture(scope="module")
def engine():
    if not shutil.which("ollama"):
        pytest.skip("put ollama on the PATH")
    with ollama() as running:
        yield running


def create(engine, folder, model, tokenizer, adapter=(), template_kwargs=None, **file_options):
    """Make the model "tiny" from a merged file and its Modelfile, and return that Modelfile."""
    base = GgufModel(write_gguf(model, folder / "base.gguf", tokenizer, **file_options), model)
    base.write_merged(adapter, folder / "model.gguf", progress=False)
    text = modelfile(model, tokenizer, base, "model.gguf", template_kwargs or {})
    (folder / "Modelfile").write_text(text, encoding="utf-8")
    engine.create("tiny", folder)
    return text


@pytest.mark.parametrize("adds_bos", [False, True])
def test_ollama_answers_with_the_merged_file_as_peft_does(adds_bos, engine, tmp_path):
    model = tiny_backbone("qwen2")
    tokenizer = tiny_tokenizer(chat_template="{{ bos_token }}" + TURNS, bos_token="<end>")
    is_word = torch.tensor([tokenizer.decode([token]).strip().isalpha() for token in range(len(tokenizer))])
    model.lm_head.weight.data[~is_word] = 0  # Ollama sends text, not tokens.
    adapter = random_adapter(outlets_of(model))
    kwargs = {"enable_thinking": True}
    create(engine, tmp_path, model, tokenizer, adapter, kwargs, settings={"tokenizer.ggml.add_bos_token": adds_bos})

    reply = engine.chat("tiny", QUESTION, {"num_predict": NEW_TOKENS})
    prompt = tokenizer.apply_chat_template(QUESTION, add_generation_prompt=True)["input_ids"]
    assert reply["prompt_eval_count"] == len(prompt)
    served = reply["message"]["content"].strip()
    assert served == answer(under_peft(model, adapter), tokenizer).text.strip() != answer(model, tokenizer).text.strip()


def test_one_command_and_ollama_create_serve_what_the_adapter_gives_under_peft(engine, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    model, tokenizer = tiny_backbone("qwen2"), tiny_tokenizer(chat_template=TURNS)
    is_word = torch.tensor([tokenizer.decode([token]).strip().isalpha() for token in range(len(tokenizer))])
    model.lm_head.weight.data[~is_word] = 0
    model.save_pretrained("model")
    tokenizer.save_pretrained("model")
    write_gguf(model, "base.gguf", tokenizer)
    command = ["export", "--model", "model", "--language", "auto", "--gguf_model", "base.gguf", "--examples", 16]
    command += ["--chat_template_kwargs", '{"enable_thinking": true}']
    assert "ollama create my-model" in printed(main, capsys, *command, "--format", "ollama")
    printed(main, capsys, *command)

    engine.create("exported", "auto-ollama")
    served = engine.chat("exported", QUESTION, {"num_predict": NEW_TOKENS})["message"]["content"].strip()
    assert served == answer(model, tokenizer, "auto-lora").text.strip() != answer(model, tokenizer).text.strip()


def says(role, content):
    return {"role": role, "content": content}


def tool_turns(*cities):
    """Return the assistant's calls, one for each city, and their results."""
    ids = [f"call{number:05}" for number in range(len(cities))]
    functions = [{"name": "weather", "arguments": {"city": city, "days": [1, 2]}} for city in cities]
    calls = [{"id": id_, "type": "function", "function": each} for id_, each in zip(ids, functions, strict=True)]
    results = [says("tool", '{"sky": "klar & <kühl>"}') | {"tool_call_id": id_} for id_ in ids]
    return [says("assistant", "") | {"tool_calls": calls}, *results]


def tool(name, description, properties, **schema):
    parameters = {"type": "object", "properties": properties, **schema}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


SYSTEM = says("system", "Be brief.")
TURNS_OF_A_CHAT = [
    says("user", " Wo ist {{ .Prompt }}?\n"),
    says("assistant", "川です。"),
    says("user", 'And """now"""?'),
]
PLAIN_CHATS = [QUESTION, [SYSTEM, *QUESTION], TURNS_OF_A_CHAT, [SYSTEM, *TURNS_OF_A_CHAT[:2] * 3, *QUESTION]]
TOOL_CHATS = [
    *PLAIN_CHATS,
    [*QUESTION, *tool_turns("Köln")],
    [SYSTEM, *QUESTION, *tool_turns("Köln"), *tool_turns('a, "b": {c}\\'), says("assistant", "Cold."), *QUESTION],
]
PARALLEL_CALLS = [*QUESTION, *tool_turns("Köln", "東京", "Lima")]
WEATHER = {"city": {"type": "string", "enum": ["a", "b"]}, "days": {"type": "array", "items": {"type": "integer"}}}
TOOLS = [tool("weather", "The sky: <clear>, or {not} & so on.", WEATHER, required=["city"]), tool("time", "Now.", {})]
AWKWARD = '{{ \'{{ .System }} """\\n`\\t\u00a0\u200d\U000e0001 \\\\ \' }}' + TURNS
REPOSITORIES = {
    "granite": "ibm-granite/granite-4.0-350m",
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "smollm3": "HuggingFaceTB/SmolLM3-3B",
}
WITH_TOOLS = ["granite", "llama3_1", "llama3_2", "qwen2_5", "qwen3", "mistral_medium_3_5"]
WITHOUT_TOOLS = ["smollm2", "smollm3", "gemma3", "mistral", "phi3_5", "phi4_mini", "gptoss", "awkward"]


def tokenizer_of(family):
    if family in REPOSITORIES:
        template = AutoTokenizer.from_pretrained(REPOSITORIES[family]).chat_template
    else:
        template = AWKWARD if family == "awkward" else trl_template(family)
    return tiny_tokenizer(chat_template=template, bos_token="<end>")


def rendered(tokenizer, chat, **options):
    options = {"add_generation_prompt": True, "tokenize": False, "enable_thinking": False, **options}
    return tokenizer.apply_chat_template(chat, **options)


@pytest.mark.parametrize("family", WITH_TOOLS + WITHOUT_TOOLS)
def test_ollama_renders_the_prompt_that_transformers_renders(family, engine, tmp_path):
    tokenizer = tokenizer_of(family)
    text = create(engine, tmp_path, tiny_backbone("qwen2"), tokenizer)
    for chat in PLAIN_CHATS:
        assert engine.prompt("tiny", chat) == rendered(tokenizer, chat)

    if family in WITHOUT_TOOLS:
        assert "# Ollama refuses requests with tools" in text
        with pytest.raises(OSError, match="does not support tools"):
            engine.prompt("tiny", QUESTION, tools=TOOLS)
    else:
        for chat in TOOL_CHATS + ([] if family.startswith("llama") else [PARALLEL_CALLS]):
            assert engine.prompt("tiny", chat, tools=TOOLS) == rendered(tokenizer, chat, tools=TOOLS)


def test_ollama_goes_on_with_a_begun_answer_and_takes_an_order_that_the_template_refuses(engine, tmp_path):
    tokenizer = tokenizer_of("gemma3")
    create(engine, tmp_path, tiny_backbone("qwen2"), tokenizer)
    begun = [*QUESTION, says("assistant", "It is")]
    assert engine.prompt("tiny", begun) == rendered(tokenizer, QUESTION) + "It is"
    greeted = [says("assistant", "Hello."), *QUESTION]
    assert engine.prompt("tiny", greeted) == rendered(tokenizer, [says("user", ""), *greeted])


def test_ollama_takes_thoughts_out_of_the_answer_where_thinking_is_turned_on(engine, tmp_path):
    tokenizer = tokenizer_of("qwen3")
    create(engine, tmp_path, tiny_backbone("qwen2"), tokenizer, template_kwargs={"enable_thinking": True})
    assert engine.prompt("tiny", QUESTION) == rendered(tokenizer, QUESTION, enable_thinking=True)
    assert "thinking" in engine.call("/api/show", model="tiny")["capabilities"]


@pytest.mark.parametrize(
    ("family", "architecture"), [("qwen3_5_think", "qwen35"), ("gemma4", "gemma4"), ("gemma4_v6", "gemma4")]
)
def test_ollamas_own_renderer_is_the_one_for_the_template(family, architecture, engine, tmp_path):
    model = tiny_backbone("qwen2")
    tokenizer = tokenizer_of(family)
    base = GgufModel(write_gguf(model, tmp_path / "base.gguf", architecture=architecture), model)
    write_gguf(model, tmp_path / "model.gguf", tokenizer)  # One that runs.
    (tmp_path / "Modelfile").write_text(modelfile(model, tokenizer, base, "model.gguf", {}), encoding="utf-8")
    engine.create("tiny", tmp_path)

    for chat in PLAIN_CHATS:
        assert engine.prompt("tiny", chat, think=False) == rendered(tokenizer, chat, bos_token="<bos>")
    assert "weather" in engine.prompt("tiny", QUESTION, tools=TOOLS)
