"""An exported adapter or model steers as the vector does, in stock libraries."""

import copy
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from huggingface_hub import ModelCard
from peft import AutoPeftModelForCausalLM, PeftModel
from safetensors.torch import load_file
from torch.testing import assert_close
from transformers import AutoModelForCausalLM, AutoTokenizer

import langfir
from langfir.cli import main
from support.cli import printed, refusal
from support.tiny import (
    TURNS,
    random_ids,
    tiny_acros,
    tiny_backbone,
    tiny_clamp,
    tiny_tokenizer,
    tiny_vector,
    with_lora,
)

IDS = random_ids(4, 12, high=300)
VECTOR = tiny_vector(scale=6.0)
WIDE = {"intermediate_size": 256}  # A real MLP has room for a constant, and one of 48 units has not.


@torch.no_grad()
def log_probabilities(model):
    return model(IDS).logits.log_softmax(-1)


def divergence(wanted, reached):
    return (wanted.exp() * (wanted - reached)).sum(-1).mean()


@pytest.mark.parametrize("family", ["granite", "gpt2", "gemma3"])
def test_stock_peft_loads_the_adapter_and_follows_the_hook(family, tokenizer, tmp_path):
    options = {"gpt2": {"n_inner": 256}, "granite": {**WIDE, "residual_multiplier": 0.25}}.get(family, WIDE)
    model = tiny_backbone(family, **options)
    plain = log_probabilities(model)
    with VECTOR.apply(model, "all"):
        wanted = log_probabilities(model)

    fidelity = langfir.export_lora(model, tokenizer, VECTOR, tmp_path)
    assert torch.equal(log_probabilities(model), plain) and all(each.grad is None for each in model.parameters())
    reached = log_probabilities(PeftModel.from_pretrained(model, tmp_path))
    assert divergence(wanted, reached) < 0.5 * divergence(wanted, plain)
    assert fidelity.explained > 0.5 and fidelity.agreement > fidelity.control_agreement
    assert all("lora_" in name and "bias" not in name for name in load_file(tmp_path / "adapter_model.safetensors"))
    assert f"has {100 * fidelity.explained:.0f}% of the vector's effect" in ModelCard.load(tmp_path / "README.md").text


@pytest.mark.parametrize("make_model", [tiny_backbone, lambda: tiny_backbone("gpt2"), tiny_acros])
@pytest.mark.usefixtures("any_export_will_do")
def test_a_merged_model_equals_the_adapter_and_keeps_its_chat_template(make_model, tmp_path):
    model = make_model()
    tokenizer = tiny_tokenizer(chat_template=TURNS)
    plain = log_probabilities(model)
    langfir.export_merged(model, tokenizer, tiny_clamp(), tmp_path / "merged", rank=4, examples=8)
    langfir.export_lora(model, tokenizer, tiny_clamp(), tmp_path / "lora", rank=4, examples=8)

    merged = log_probabilities(AutoModelForCausalLM.from_pretrained(tmp_path / "merged"))
    assert torch.equal(log_probabilities(model), plain) and divergence(merged, plain) > 1e-3
    assert_close(merged, log_probabilities(PeftModel.from_pretrained(model, tmp_path / "lora")), atol=1e-3, rtol=1e-3)
    assert AutoTokenizer.from_pretrained(tmp_path / "merged").chat_template == TURNS


@pytest.mark.usefixtures("any_export_will_do")
def test_an_offloaded_model_exports_as_the_whole_one_does(tmp_path):
    tiny_backbone().save_pretrained(tmp_path / "base")
    places = dict.fromkeys(["model.embed_tokens", "model.rotary_emb", "model.layers.0", "model.norm", "lm_head"], "cpu")
    offloading = {"device_map": {**places, "model.layers.1": "disk"}, "offload_folder": tmp_path / "offload"}
    for name, options in {"whole": {}, "offloaded": offloading}.items():
        model = AutoModelForCausalLM.from_pretrained(tmp_path / "base", **options)
        langfir.export_merged(model, tiny_tokenizer(chat_template=TURNS), tiny_clamp(), tmp_path / name, examples=8)
    whole, offloaded = (AutoModelForCausalLM.from_pretrained(tmp_path / name) for name in ("whole", "offloaded"))
    assert_close(offloaded.state_dict(), whole.state_dict())


@pytest.mark.parametrize("is_on_the_hub", [False, True])
@pytest.mark.usefixtures("any_export_will_do")
def test_a_merged_model_keeps_the_files_that_engines_read_and_no_others(is_on_the_hub, hub, tmp_path):
    source = tmp_path / "source"
    tiny_backbone().save_pretrained(source)
    kept = ["preprocessor_config.json", "processor_config.json", "tokenizer.model", "LICENSE"]
    for name in [*kept, "notes.txt", ".env"]:
        (source / name).write_text("{}")
    hub.repos["me/source"] = {file.name: file.read_bytes() for file in source.iterdir()}
    model = AutoModelForCausalLM.from_pretrained("me/source" if is_on_the_hub else source)
    langfir.export_merged(model, tiny_tokenizer(chat_template=TURNS), tiny_clamp(), tmp_path / "out", examples=8)
    names = {file.name for file in (tmp_path / "out").iterdir()}
    assert names >= set(kept) and not names & {"notes.txt", ".env"}


@pytest.mark.parametrize("export", [langfir.export_lora, langfir.export_merged])
def test_an_export_that_does_not_work_fails_and_leaves_nothing(export, tokenizer, tmp_path):
    with pytest.raises(ValueError, match="does not work, and was not saved: it has less than half"):
        export(tiny_backbone(), tokenizer, tiny_clamp(), tmp_path / "out", rank=1, examples=8)
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("any_export_will_do")
def test_the_card_has_the_report_and_none_of_the_users_text(tmp_path):
    prompts = [f"My secret is {number}. What now?" for number in range(24)]
    tokenizer = tiny_tokenizer(chat_template=TURNS)
    fidelity = langfir.export_lora(tiny_backbone(), tokenizer, tiny_clamp(), tmp_path, prompts, examples=8)
    assert [row["prompt"] for row in fidelity.answers.rows][:2] == [prompts[11], prompts[23]]
    cells = " | ".join(f"{passed} of {count}" for passed, count in fidelity.counts["in the language"].values())
    card = ModelCard.load(tmp_path / "README.md").text
    assert f"| | unsteered | guard | adapter |\n|---|---|---|---|\n| in the language | {cells} |" in card
    assert not any(b"secret" in file.read_bytes() for file in tmp_path.iterdir())


@pytest.mark.parametrize(
    ("model", "vector", "options", "message"),
    [
        (lambda: torch.compile(tiny_backbone(), backend="eager"), VECTOR, {}, "before you compile it"),
        (tiny_backbone, VECTOR, {"guard": True}, "has no chat template"),
        (tiny_backbone, VECTOR, {"examples": 2}, "use 8 or more"),
        (tiny_backbone, tiny_vector(model_type="gpt2"), {}, "made for gpt2, not llama"),
        (lambda: tiny_backbone(name_or_path="me/one"), tiny_vector(base_model="me/two"), {}, "made for me/two"),
        (lambda: tiny_backbone(num_hidden_layers=3), tiny_clamp(), {}, "model of 2 layers"),
        (lambda: with_lora(tiny_backbone()), VECTOR, {}, "merge it first"),
        (tiny_backbone, VECTOR, {"rank": 33}, "use 1 to 32"),
    ],
)
@pytest.mark.parametrize("export", [langfir.export_lora, langfir.export_merged])
def test_what_cannot_be_exported_is_refused_before_the_model_runs(export, model, vector, options, message, tmp_path):
    model = model()
    model.register_forward_pre_hook(lambda *_: pytest.fail("the model ran"))
    with pytest.raises(ValueError, match=message):
        export(model, tiny_tokenizer(), vector, tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.usefixtures("any_export_will_do")
def test_the_command_writes_what_loads_without_this_package_and_overwrites_nothing(backbone_folder, tmp_path, capsys):
    replace(VECTOR, base_model="me/renamed").save_pretrained(tmp_path)
    (tmp_path / "prompts.csv").write_text('id,prompt\n1,"Why, and how?"\n', encoding="utf-8")
    command = ["export", "--format", "lora", "--vectors", tmp_path, "--model", backbone_folder, "--output"]
    assert "not empty" in refusal(main, capsys, *command, tmp_path)
    assert "no folder" in refusal(main, capsys, *command, tmp_path / "prompts.csv" / "de")
    assert "--same_model" in refusal(main, capsys, *command, tmp_path / "de")
    options = ["--same_model", "--examples", 8, "--prompts", tmp_path / "prompts.csv"]
    assert "of the vector's effect" in printed(main, capsys, *command, tmp_path / "de", *options)

    program = (
        "import sys; sys.modules.update(dict.fromkeys(['langfir', 'acros', 'acros_common']));"
        "import peft, torch; model = peft.AutoPeftModelForCausalLM.from_pretrained('de');"
        f"print(model(torch.tensor({IDS.tolist()})).logits.argmax(-1).tolist())"
    )
    (tmp_path / backbone_folder.name).symlink_to(backbone_folder)  # The adapter names its base without a path.
    output = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True)
    base = AutoModelForCausalLM.from_pretrained(backbone_folder)
    adapted = PeftModel.from_pretrained(copy.deepcopy(base), tmp_path / "de")
    expected, plain = (str(log_probabilities(model).argmax(-1).tolist()) for model in (adapted, base))
    assert output.stdout.strip() == expected != plain


@pytest.mark.usefixtures("any_export_will_do")
def test_one_command_goes_from_a_models_name_to_an_adapter(hub, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    tiny_backbone().push_to_hub("me/chat")
    tiny_tokenizer(chat_template=TURNS).push_to_hub("me/chat")
    assert "saved to auto-lora" in printed(main, capsys, "export", "--model", "me/chat", "--examples", 8)
    assert "answer in its user" in ModelCard.load("auto-lora/README.md").text
    assert AutoPeftModelForCausalLM.from_pretrained("auto-lora").peft_config["default"].r == 16


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--format", "ollama"], "convert_hf_to_gguf.py"),
        (["--format", "ollama", "--gguf_model", "none.gguf"], "no such file"),
        (["--format", "merged", "--gguf_model", "none.gguf"], "use --format ollama"),
        (["--language", "cs"], "langfir guard --sentences"),
        (["--output", "guard.gguf"], "cannot hold a guard"),
    ],
)
def test_bad_flags_are_refused_before_the_model_loads(flags, message, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert message in refusal(main, capsys, "export", "--model", "./no-model", *flags)
