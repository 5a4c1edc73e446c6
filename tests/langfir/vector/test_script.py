"""A saved folder steers through Transformers' `custom_generate` exactly as `apply` does, without this package."""

import ast
import importlib
import json
import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
import torch
from huggingface_hub import constants
from peft import PromptTuningConfig, get_peft_model
from transformers import AutoModelForCausalLM, MambaConfig

from langfir.vector import script
from langfir.vector.script import SCRIPT, SPELLINGS
from support.tiny import random_ids, tiny_acros, tiny_backbone, tiny_clamp, tiny_vector, with_lora

OPENING = 41
LENGTH = {"max_new_tokens": 4, "min_new_tokens": 4}
CLAMP = tiny_clamp(opening_token=OPENING)
VECTORS = {
    "add": tiny_vector(),
    "gate": tiny_vector(operator="gate", gate=torch.eye(1, 33)),
    "overwrite": replace(tiny_vector(operator="overwrite", layer=1), direction=torch.arange(32.0) % 2),
    "clamp": CLAMP,
    "late clamp": replace(tiny_clamp(layer=1, layers=1), scale=0.8),
    "clamp with sinks": replace(CLAMP, clamp=replace(CLAMP.clamp, largest_norms=torch.tensor([12.0, 15.0]))),
}
MODELS = {
    "gpt2": lambda: tiny_backbone("gpt2"),
    "neox": lambda: tiny_backbone("neox"),
    "gemma3": lambda: tiny_backbone("gemma3"),
    "bfloat16": lambda: tiny_backbone().bfloat16(),
    "mamba": lambda: AutoModelForCausalLM.from_config(MambaConfig(vocab_size=64, hidden_size=32, num_hidden_layers=2)),
    "acros": tiny_acros,
    "lora": lambda: with_lora(tiny_backbone()),
    "prompt tuning": lambda: get_peft_model(
        tiny_backbone(), PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)
    ),
}


@pytest.fixture(scope="module")
def model():
    return tiny_backbone()


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """They all have one name, and so share one module in Transformers' cache."""
    return {
        name: vector.save_pretrained(tmp_path_factory.mktemp("saved") / "vectors").parent
        for name, vector in VECTORS.items()
    }


def batch():
    """The first prompt ends as the chat template does, and the second is padded on the left."""
    ids = random_ids(2, 5)
    ids[0, -1] = OPENING
    ids[1, :2] = 0
    return {"input_ids": ids, "attention_mask": (ids != 0).long()}


def logits(model, inputs=None, **options):
    torch.manual_seed(0)
    output = model.generate(
        **(inputs or batch()), **LENGTH, output_logits=True, return_dict_in_generate=True, **options
    )
    return torch.stack(output.logits)


def remote(model, source, **options):
    return logits(model, custom_generate=str(source), trust_remote_code=True, **options)


def applied(model, vector, positions="last", strength=1.0, **options):
    with vector.apply(model, positions, strength=strength):
        return logits(model, **options)


@pytest.mark.parametrize("name", VECTORS)
@pytest.mark.parametrize("options", [{}, {"strength": 0.5, "use_cache": False}, {"strength": 1.5, "positions": "all"}])
def test_every_operator_gives_the_logits_of_apply(name, options, model, folders):
    assert torch.equal(remote(model, folders[name], **options), applied(model, VECTORS[name], **options))


def test_the_vectors_above_all_steer_differently(model):
    outputs = [logits(model), *(applied(model, vector) for vector in VECTORS.values())]
    assert len(torch.stack(outputs).unique(dim=0)) == len(outputs)


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.filterwarnings("ignore:Position ids")
def test_every_kind_of_model_gives_the_logits_of_apply(kind, folders):
    model = MODELS[kind]()
    assert torch.equal(remote(model, folders["clamp"]), applied(model, CLAMP))


@pytest.mark.parametrize(
    "options",
    [
        {"num_beams": 2},
        {"do_sample": True, "num_return_sequences": 2},
        {"cache_implementation": "static"},
        {"guidance_scale": 2.0},
        {"inputs": {"inputs": batch()["input_ids"][:1]}, "prompt_lookup_num_tokens": 2},
        {"inputs": {"inputs_embeds": torch.linspace(-1, 1, 96).view(1, 3, 32)}},
    ],
    ids=["beams", "sampling", "static cache", "guidance", "assisted", "embeddings"],
)
def test_every_way_of_decoding_gives_the_logits_of_apply(options, model, folders):
    assert torch.equal(remote(model, folders["clamp"], **options), applied(model, CLAMP, **options))


def test_other_threads_and_later_calls_are_not_steered(model, folders):
    plain = logits(model)
    meanwhile = []

    def generate_elsewhere_and_fail(token_ids, scores):
        with ThreadPoolExecutor(1) as pool:
            meanwhile.append(pool.submit(logits, model).result())
            meanwhile.append(pool.submit(remote, model, folders["add"]).result())
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        remote(model, folders["clamp"], logits_processor=[generate_elsewhere_and_fail])
    assert torch.equal(meanwhile[0], plain)
    assert torch.equal(meanwhile[1], applied(model, VECTORS["add"]))
    assert torch.equal(logits(model), plain)
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())


def test_a_moved_folder_and_a_second_save_are_followed(model, tmp_path):
    tiny_vector().save_pretrained(tmp_path / "first")
    moved = (tmp_path / "first").rename(tmp_path / "my vectors-1.0")
    assert torch.equal(remote(model, moved), applied(model, tiny_vector()))
    (moved / SCRIPT).write_text((moved / SCRIPT).read_text().replace("def generate(", "def outdated("))
    CLAMP.save_pretrained(moved)
    assert torch.equal(remote(model, moved), applied(model, CLAMP))


def test_a_language_is_found_by_its_common_spellings_or_refused(tmp_path):
    for language in ("de", "zh", "zh-Hant", "pt-BR"):
        tiny_vector(language).save_pretrained(tmp_path)
    repository = script.Repository(str(tmp_path), {})
    codes = {"DE": "de", "ger": "de", "deu_Latn": "de", "zh-CN": "zh", "zh-TW": "zh-hant", "por_BR": "pt-br"}
    assert {spelling: repository.vector_file(spelling).stem for spelling in codes} == codes
    with pytest.raises(FileNotFoundError, match="no vector for pt; use one of .*de.*pt-br"):
        repository.vector_file("pt")
    with pytest.raises(ValueError, match="holds 4 languages; pass language="):
        repository.vector_file(None)


def test_the_hub_sends_one_vector_of_the_commit_asked_for(model, hub, tmp_path):
    tiny_vector("fr").push_to_hub("me/pushed")
    tiny_vector().push_to_hub("me/pushed")
    hub.repos["me/renamed"] = hub.repos.pop("me/pushed")
    first_commit = hub.commit_of("me/renamed")
    options = {"language": "deu", "token": "dummy", "cache_dir": tmp_path}
    expected = applied(model, tiny_vector())
    hub.downloads.clear()
    assert torch.equal(remote(model, "me/renamed", **options), expected)
    assert [name for name in hub.downloads if not name.endswith(".py")] == [SPELLINGS, "de.safetensors"]
    with pytest.raises(FileNotFoundError, match="no vector for es; use one of .*de.*fr"):
        remote(model, "me/renamed", language="es")

    CLAMP.push_to_hub("me/renamed")
    assert torch.equal(remote(model, "me/renamed", **options), applied(model, CLAMP))
    assert torch.equal(remote(model, "me/renamed", **options, revision=first_commit, local_files_only=True), expected)
    with pytest.raises(FileNotFoundError, match="fr.safetensors is not cached"):
        remote(model, "me/renamed", language="fr", cache_dir=tmp_path, local_files_only=True)


def test_a_cached_repository_steers_offline(model, hub, monkeypatch):
    CLAMP.push_to_hub("me/offline")
    online = remote(model, "me/offline")
    del hub.repos["me/offline"]
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert torch.equal(remote(model, "me/offline"), online)


def test_a_users_own_script_is_kept(hub, tmp_path):
    (tmp_path / SCRIPT).parent.mkdir()
    (tmp_path / SCRIPT).write_text("mine")
    tiny_vector().save_pretrained(tmp_path)
    assert (tmp_path / SCRIPT).read_text() == "mine"
    assert "custom_generate" not in (tmp_path / "README.md").read_text()
    hub.repos["me/own-script"] = {SCRIPT: b"mine"}
    tiny_vector().push_to_hub("me/own-script")
    assert hub.repos["me/own-script"][SCRIPT] == b"mine"
    assert SPELLINGS not in hub.repos["me/own-script"]


def test_vectors_in_a_models_folder_steer_only_when_asked(model, tmp_path):
    model.save_pretrained(tmp_path)
    CLAMP.save_pretrained(tmp_path)
    loaded = AutoModelForCausalLM.from_pretrained(tmp_path, trust_remote_code=True)
    assert torch.equal(loaded.generate(random_ids(1, 3), **LENGTH), model.generate(random_ids(1, 3), **LENGTH))
    torch.testing.assert_close(remote(loaded, tmp_path, guard=False), applied(model, CLAMP))
    with pytest.raises(ValueError, match="found no tokenizer"):
        remote(loaded, tmp_path)


@pytest.mark.parametrize(
    ("name", "changes", "options", "message"),
    [
        ("add", {"hidden_size": 16}, {}, "has width 32, but this model has 16"),
        ("overwrite", {"num_hidden_layers": 1}, {}, "for layer=1, but this model has 1 layers"),
        ("clamp", {"num_hidden_layers": 3}, {}, "model of 2 layers, but this one has 3"),
        ("add", {"hc_mult": 4}, {}, "several residual streams"),
        ("add", {}, {"keep_code": True}, "pass tokenizer="),
        ("add", {}, {"positions": "first"}, "use 'last' or 'all'"),
        ("add", {}, {"strength": float("nan")}, "finite"),
        ("clamp", {}, {"strength": -1}, "0 or more"),
    ],
)
def test_a_bad_call_gives_a_clear_error(name, changes, options, message, folders):
    with pytest.raises(ValueError, match=message):
        remote(tiny_backbone(**changes), folders[name], **options)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda content: content[:-9], "truncated"),
        (lambda content: content.replace(b'"langfir"', b'"another"'), "not a LangFIR steering vector"),
        (lambda content: content.replace(b'"de"', b'"fr"'), "holds a vector for fr"),
        (lambda content: content.replace(b'version":"3', b'version":"9'), "format_version=9.*upgrade"),
    ],
)
def test_a_bad_file_gives_a_clear_error(spoil, message, model, tmp_path):
    path = tiny_vector().save_pretrained(tmp_path)
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(ValueError, match=message):
        remote(model, tmp_path)


def test_another_model_gets_a_warning_and_a_direct_call_an_error(tmp_path):
    tiny_vector(base_model="me/one").save_pretrained(tmp_path)
    model = tiny_backbone(name_or_path="me/another")
    with pytest.warns(UserWarning, match="made for me/one, not me/another"):
        remote(model, tmp_path)
    with pytest.raises(ValueError, match="cannot tell where the vectors are"):
        script.generate(model=model, **batch())


def test_the_script_imports_only_what_transformers_does(folders):
    nodes = [node for file in folders["add"].glob("*/*.py") for node in ast.walk(ast.parse(file.read_text()))]
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    packages = {module.partition(".")[0] for module in modules} - sys.stdlib_module_names
    only_tried = {"langcodes", "acros_common"}  # To guard, and to download another language identifier.
    assert packages - only_tried == {"torch", "transformers", "safetensors", "huggingface_hub", "filelock", "regex"}


def run_without_the_package(call, names, output):
    ours = ("langfir", "acros", "langcodes")
    blocked = [name for name in sys.modules if name.startswith(ours) or name.endswith("_acros")]
    sys.modules.update(dict.fromkeys(blocked))
    with pytest.raises(ImportError):
        importlib.import_module("langfir.vector.steering")
    output.write_text(json.dumps(eval(call, names).tolist()))


@pytest.mark.skipif(sys.platform != "linux", reason="forks, since importing torch again takes longer than all the rest")
def test_the_cards_call_works_in_a_process_without_the_package(model, hub, tmp_path):
    CLAMP.push_to_hub("me/standalone")
    card = hub.repos["me/standalone"]["README.md"].decode()
    (call,) = [line for line in card.splitlines() if "custom_generate=" in line]
    inputs = {**batch(), **LENGTH}
    names = {"model": model, "inputs": inputs, "repo": "me/standalone"}
    output = tmp_path / "tokens.json"
    child = multiprocessing.get_context("fork").Process(
        target=run_without_the_package, args=(call, names, output), daemon=True
    )
    child.start()
    child.join(timeout=120)
    assert child.exitcode == 0
    with CLAMP.apply(model):
        expected = model.generate(**inputs).tolist()
    assert json.loads(output.read_text()) == expected != model.generate(**inputs).tolist()
