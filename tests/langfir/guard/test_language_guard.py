import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM

import langfir
from langfir import LanguageGuard
from langfir.cli import main
from support.cli import printed, refusal
from support.paths import FIXTURES
from support.scripted import Script, chat_tokenizer
from support.tiny import tiny_backbone, tiny_clamp

TOKENIZER = chat_tokenizer()
ENGLISH = "The parcel is on its way."
ANSWERS = {
    "Wo ist mein Paket?": ("de", "Das Paket ist auf dem Weg."),
    "¿Dónde está mi paquete?": ("es", "Su paquete ya está en camino."),
    "Where is my parcel? Reply in Spanish.": ("es", "Su paquete ya está en camino."),
    "Where is my parcel now?": ("en", ENGLISH),
    "Kde je můj balík a kdy přijde?": (None, ENGLISH),  # It stands down.
}
TRADITIONAL = [f"這個問題{number}號的答案還沒有發現，請繼續學習。" for number in range(20)]


def new_model():
    return tiny_backbone(vocab_size=len(TOKENIZER), max_position_embeddings=1024)


@pytest.fixture(scope="module")
def guard():
    return langfir.discover_guard(new_model(), TOKENIZER, sentences={"zh-Hant": TRADITIONAL}, progress=False)


@pytest.fixture(scope="module")
def model_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chat-model")
    new_model().save_pretrained(folder), TOKENIZER.save_pretrained(folder)
    return folder


def script_for(model):
    return Script(model, TOKENIZER, {question: [ENGLISH, answer] for question, (_, answer) in ANSWERS.items()})


def test_one_batch_is_answered_in_each_users_language(guard):
    model = new_model()
    answers = langfir.complete(model, TOKENIZER, list(ANSWERS), guard, chat=True, logits_processor=[script_for(model)])
    assert [(answer.language, answer.text) for answer in answers] == list(ANSWERS.values())
    assert len(guard.languages) == 17
    assert (
        langfir.complete(model, TOKENIZER, ["請問我的包裹什麼時候會到？"], guard, chat=True, max_new_tokens=1)[
            0
        ].language
        == "zh-hant"
    )


def test_a_saved_guard_and_a_stored_clamps_script_find_the_models_tokenizer(guard, model_folder, tmp_path, hub):
    guard.save_pretrained(tmp_path / "guard"), guard.push_to_hub("me/guard")
    tiny_clamp().push_to_hub("me/guarding-clamp")
    assert set(hub.repos["me/guard"]) == {"README.md", "guard.safetensors"}
    model = AutoModelForCausalLM.from_pretrained(model_folder)
    inputs = TOKENIZER.apply_chat_template(
        [{"role": "user", "content": "Wo ist mein Paket?"}], add_generation_prompt=True, return_tensors="pt"
    )
    options = {**inputs, "logits_processor": [script_for(model)], "max_new_tokens": 40}

    outputs = [model.generate(**options, custom_generate="me/guarding-clamp", trust_remote_code=True)]
    for source in (tmp_path / "guard", "me/guard"):
        loaded = LanguageGuard.from_pretrained(source)
        assert torch.equal(loaded.vector("es").clamp.readers, guard.vector("es").clamp.readers)
        with loaded.apply(model):
            outputs.append(model.generate(**options))
    assert all(TOKENIZER.decode(output[0]).endswith("Das Paket ist auf dem Weg.<end>") for output in outputs)


def test_a_guard_of_format_1_opens_whole():
    stored = LanguageGuard.from_pretrained(FIXTURES / "guard-v1")
    assert (stored.languages, stored.first_layer) == (("en", "de"), 0)
    assert stored.vector("de").clamp.targets.abs().sum().item() == pytest.approx(0.3960, rel=1e-3)


def test_a_guard_is_refused_on_another_model_and_never_loses_a_language(guard, tmp_path):
    with pytest.raises(ValueError, match="other weights"):
        guard.apply(tiny_backbone(seed=3, vocab_size=len(TOKENIZER)))
    guard.save_pretrained(tmp_path)
    with pytest.raises(FileExistsError, match="overwrite"):
        langfir.discover_guard(new_model(), TOKENIZER, ["de"], progress=False).save_pretrained(tmp_path)


@pytest.mark.usefixtures("any_export_will_do")
def test_the_commands_make_use_and_export_a_guard(model_folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(model_folder, "model")
    make = ["guard", "--model", "model", "--languages", "de"]
    assert "in en, de" in printed(main, capsys, *make)
    assert "--overwrite" in refusal(main, capsys, *make)
    assert "cs" in refusal(main, capsys, *make, "cz", "--overwrite")
    use = ["--vectors", "guard", "--model", "model"]
    assert "\nde: " in printed(
        main, capsys, "generate", "Wo ist es denn?", *use, "--chat", "--compare", "--max_new_tokens", 3
    )
    assert "cannot hold a guard" in refusal(main, capsys, "export", *use, "--format", "gguf")
    assert "saved to auto-lora" in printed(main, capsys, "export", *use, "--examples", 8)
    assert "saved to de-lora" in printed(main, capsys, "export", *use, "--examples", 8, "--language", "de")


@pytest.mark.parametrize("opening", ["<think>", "<think>{% if enable_thinking is false %}</think>{% endif %}"])
@pytest.mark.usefixtures("any_export_will_do")
def test_an_opening_is_measured_after_the_thinking(opening, tmp_path):
    """The first template ignores enable_thinking, as DeepSeek-R1's does."""
    tokenizer, model, read = chat_tokenizer(), new_model(), []
    tokenizer.chat_template = tokenizer.chat_template.replace(
        "<|assistant|>{% endif", f"<|assistant|>{opening}{{% endif"
    )
    model.get_input_embeddings().register_forward_pre_hook(lambda _, args: read.extend(tokenizer.batch_decode(args[0])))
    german = langfir.discover_guard(model, tokenizer, ["de"], progress=False).vector("de")
    measured = list(read)
    langfir.export_lora(model, tokenizer, german, tmp_path, examples=8, progress=False)
    prompts = [text for text in read if "<|user|>" in text]
    assert len(prompts) > len(measured) and all(
        text.count("<think>") == text.count("</think>") > 0 for text in prompts[: len(measured) + 1]
    )


def test_a_chat_runs_to_its_end_by_default_and_a_cut_is_said():
    model = tiny_backbone(vocab_size=len(TOKENIZER), max_position_embeddings=100, eos_token_id=None)
    with pytest.warns(UserWarning, match="had not ended"):
        (answer,) = langfir.complete(model, TOKENIZER, ["Hello"], chat=True)
    assert len(answer.tokens) > 40 == len(langfir.complete(model, TOKENIZER, ["Hello"])[0].tokens)
