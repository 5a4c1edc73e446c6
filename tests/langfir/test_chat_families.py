"""Each family that people use most goes from its folder to a guarded answer, in its own chat format.

A new step is a test that takes `saved`. The chats are model-written.
"""

import copy
import functools
from pathlib import Path
from typing import NamedTuple

import gguf
import pytest
import torch
from peft import PeftModel
from torch.testing import assert_close
from transformers import PreTrainedModel, PreTrainedTokenizerBase

import acros
import langfir
from langfir.activations.layers import find_blocks
from langfir.checking.contents import tool_calls
from langfir.guard.turns import read_chat
from langfir.serving.distillation import Recipe, distil
from langfir.serving.gguf_files import GgufModel, finish_gguf
from langfir.serving.lora import adapted, find_outlets
from langfir.vector.chats import encode_chat
from langfir.vector.markup import split_thinking, without_markup
from support.chat_families import CALL, CHAT_FAMILIES, THOUGHT, TOOL, Format, tiny_chat_model, tool_round
from support.scripted import Script
from support.tiny import random_ids, sentences

SYSTEM = "You work for a shop."
QUESTIONS = ["Hallo, ich warte noch.", "Wo ist mein Paket?"]
RESULT = "The parcel has left the warehouse, and it will be there on Monday."
ENGLISH, GERMAN = "The parcel is late.", "Das Paket kommt später."
TURNS = [
    {"role": "system", "content": SYSTEM},
    {"role": "user", "content": QUESTIONS[0]},
    {"role": "assistant", "content": "Gern."},
    {"role": "user", "content": QUESTIONS[1]},
]
NO_SYSTEM_ROLE = ("gemma3", "gemma3-vision", "mistral")


class Saved(NamedTuple):
    """One family's model and guard, as they load from their folders. Tests share them, so copy what you change."""

    name: str
    format: Format
    folder: Path
    model: PreTrainedModel
    tokenizer: PreTrainedTokenizerBase
    guard: langfir.LanguageGuard

    @property
    def tools(self):
        return [TOOL] if self.format.call else None

    @property
    def chat(self):
        """A system prompt and several turns, and then a call and its result if the family has tools."""
        return TURNS + (tool_round(self.format, RESULT) if self.tools else [])


@pytest.fixture(scope="module", params=CHAT_FAMILIES)
def saved(request, tmp_path_factory):
    return save(request.param, tmp_path_factory.getbasetemp() / "families")


@functools.cache  # pytest would set a family up again for each test that takes only some of them.
def save(name, root):
    folder = root / name / "model"
    for part in tiny_chat_model(name):
        part.save_pretrained(folder)
    model, tokenizer = acros.load_model(folder)
    langfir.discover_guard(model, tokenizer, ["de"], progress=False).save_pretrained(folder.with_name("guard"))
    guard = langfir.LanguageGuard.from_pretrained(folder.with_name("guard"))
    return Saved(name, CHAT_FAMILIES[name].format, folder, model, tokenizer, guard)


def only(has):
    """Run a test on the families whose format `has` something."""
    names = [name for name, family in CHAT_FAMILIES.items() if has(family.format)]
    return pytest.mark.parametrize("saved", names, indirect=True)


def read(saved, chat):
    prompt = encode_chat(saved.tokenizer, chat, {"tools": saved.tools})
    return read_chat(saved.tokenizer, saved.tokenizer.decode(prompt))


def scripted_answer(saved, chat, *texts, thinks=False):
    """Return the guarded answer of a model that writes the first of `texts`, and the second where it is steered."""
    model, template_kwargs = copy.deepcopy(saved.model), {"enable_thinking": thinks, "tools": saved.tools}
    prompt = encode_chat(saved.tokenizer, chat, template_kwargs)
    script = Script(model, saved.tokenizer, {"": texts}, len(prompt))
    options = {"chat_template_kwargs": template_kwargs, "logits_processor": [script], "max_new_tokens": 200}
    (answer,) = langfir.complete(model, saved.tokenizer, [chat], saved.guard, **options)
    return answer, script


@torch.no_grad()
def test_the_loaded_model_and_tokenizer_are_the_saved_ones(saved):
    model, tokenizer = tiny_chat_model(saved.name)
    assert_close(saved.model(random_ids(1, 9)).logits, model(random_ids(1, 9)).logits)
    assert encode_chat(saved.tokenizer, saved.chat, {}) == encode_chat(tokenizer, saved.chat, {})


def test_a_clamp_steers_and_is_the_same_when_reloaded(saved, tmp_path):
    options = {"method": "clamp", "contrast": {"en": sentences("en")}, "progress": False}
    clamp = langfir.discover(saved.model, saved.tokenizer, sentences("de"), "de", **options)
    clamp.save_pretrained(tmp_path)
    vectors = [None, clamp, langfir.SteeringVector.from_pretrained(tmp_path)]
    options = {"guard": False, "max_new_tokens": 1, "output_logits": True, "return_dict_in_generate": True}
    output = langfir.generate(saved.model, vectors, random_ids(1, 9).repeat(3, 1), **options)
    plain, steered, reloaded = output.logits[0]
    assert (steered - plain).abs().max() > 1e-3
    assert_close(reloaded, steered)


def test_only_the_users_words_are_read_as_their_turns(saved):
    chat = read(saved, saved.chat)
    first = f"{SYSTEM}\n\n{QUESTIONS[0]}" if saved.name in NO_SYSTEM_ROLE else QUESTIONS[0]
    assert chat.user_turns == [first, QUESTIONS[1]]
    assert (SYSTEM in chat.system) == (saved.name not in NO_SYSTEM_ROLE)
    assert chat.begun.strip() in ("", "<think>")


def test_an_english_turn_after_an_answered_call_is_the_users(saved):
    question = "Can you tell me when it will be here?"
    more = [{"role": "assistant", "content": GERMAN}, {"role": "user", "content": question}]
    assert read(saved, saved.chat + more).user_turns[1:] == [QUESTIONS[1], question]


def test_an_english_answer_to_the_whole_chat_is_corrected(saved):
    opening = saved.format.opening
    answer, _ = scripted_answer(saved, saved.chat, opening + ENGLISH, opening + GERMAN)
    assert (answer.text, answer.language, answer.ended) == (opening + GERMAN, "de", True)
    assert [correction.kind for correction in answer.corrections] == ["opening"]
    assert without_markup(answer.text).strip() == GERMAN


@only(lambda format: not format.call)
def test_tools_are_refused_where_the_template_has_none(saved):
    with pytest.raises(ValueError, match="leaves out the tools"):
        langfir.complete(saved.model, saved.tokenizer, [TURNS], saved.guard, tools=[TOOL])


@only(lambda format: format.call)
def test_a_call_is_left_alone_and_is_judged_as_a_call_with_no_prose(saved):
    answer, script = scripted_answer(saved, TURNS, saved.format.call)
    assert (answer.text, answer.language) == (saved.format.call, "de")
    assert not answer.corrections and not script.steered_after
    _, reply = split_thinking(answer.text)
    assert tool_calls(reply) == [CALL]
    assert not without_markup(reply).strip()


@only(lambda format: format.thinking)
def test_thinking_is_left_alone_and_the_answer_is_corrected(saved):
    thinking = saved.format.thinking
    answer, script = scripted_answer(saved, TURNS, thinking + ENGLISH, thinking + GERMAN, thinks=True)
    assert split_thinking(answer.text) == (THOUGHT, GERMAN)
    assert [correction.kind for correction in answer.corrections] == ["opening"]
    assert all(THOUGHT in written for written in script.steered_after)


@torch.no_grad()
def logits_of(model):
    return model(random_ids(1, 12, high=300)).logits


@pytest.mark.usefixtures("any_export_will_do")
def test_every_export_loads_again_as_the_same_model(saved, tmp_path, monkeypatch):
    """One adapter is trained, on the user's chat among others, and written in each format."""
    monkeypatch.setattr("langfir.serving.teaching.ANSWER_TOKENS", 3)
    chats = [{"messages": saved.chat, "tools": saved.tools}]
    base = GgufModel(write_outlets(saved.model, tmp_path / "base.gguf"), saved.model)
    adapter = distil(saved.model, saved.tokenizer, saved.guard, chats, Recipe(4, 8, progress=False), base.holds)
    monkeypatch.setattr("langfir.serving.exporting.distil", lambda *_: adapter)
    arguments = saved.model, saved.tokenizer, saved.guard
    langfir.export_lora(*arguments, tmp_path / "lora", gguf_model=base.path)
    langfir.export_merged(*arguments, tmp_path / "merged")

    with adapted(saved.model, adapter.factors):
        expected = logits_of(saved.model)
    merged, tokenizer = acros.load_model(tmp_path / "merged")
    under_peft = PeftModel.from_pretrained(copy.deepcopy(saved.model), tmp_path / "lora")
    assert not torch.allclose(logits_of(saved.model), expected, atol=1e-2)
    for model in (merged, under_peft):
        assert_close(logits_of(model), expected, atol=1e-3, rtol=1e-3)
    assert type(merged) is type(saved.model) and tokenizer.chat_template == saved.tokenizer.chat_template
    assert len(gguf.GGUFReader(tmp_path / "lora/adapter.gguf").tensors) == 2 * len(adapter.factors)

    langfir.export_ollama(*arguments, tmp_path / "ollama", gguf_model=base.path, progress=False)
    merged_file = GgufModel(tmp_path / "ollama/model.gguf", merged)
    assert all(map(merged_file.holds, find_outlets(merged, [adapter.factors[-1].outlet.layer])[:1]))
    assert "TEMPLATE" in (tmp_path / "ollama/Modelfile").read_text(encoding="utf-8")


def write_outlets(model, path):
    """Write a GGUF file with only the weights that an adapter may change, under llama.cpp's names."""
    architectures = {"qwen3_5_text": "qwen35", "gemma4_text": "gemma4"}
    writer = gguf.GGUFWriter(path, architectures.get(model.config.get_text_config().model_type, "llama"))
    for outlet in find_outlets(model, range(len(find_blocks(model)))):
        name = {"o_proj": "attn_output", "out_proj": "ssm_out"}.get(outlet.name.rpartition(".")[2], "ffn_down")
        writer.add_tensor(f"blk.{outlet.layer}.{name}.weight", outlet.weight.numpy())
    finish_gguf(writer, {})
    return path
