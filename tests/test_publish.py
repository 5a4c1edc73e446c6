"""scripts/publish.py, on tiny models and a Hub on loopback. The slow tests, marked real, start such a Hub too."""

import json
import os
import runpy
import subprocess
import sys
from importlib import metadata
from types import SimpleNamespace
from unittest import mock

import pytest
import torch
from huggingface_hub import SpaceCard
from packaging.requirements import Requirement
from peft import PeftModel
from torch.testing import assert_close

import acros
import langfir
from hub_acros import Repository, push
from saving_acros import CODE_FILES
from storage_acros import files_under
from support.hub import LoopbackHub
from support.paths import ROOT
from support.scripted import chat_tokenizer
from support.tiny import tiny_backbone

SCRIPT = ROOT / "scripts" / "publish.py"
MODELS = ["--sense_model", "maker/plain", "--chat_model", "maker/chat"]
SENSES, GUARD, ADAPTER = "lab/plain-senses", "lab/chat-guard", "lab/chat-guard-lora"
SPACE = "spaces/lab/acros-langfir-demo"
IDS = [[5, 6, 7, 8]]

WITHOUT_OUR_PACKAGES = f"""
import json, sys
sys.modules.update(dict.fromkeys(["acros", "acros_common", "langfir", *(name[:-3] for name in {CODE_FILES})]))
import torch
from peft import AutoPeftModelForCausalLM
from transformers import AutoModelForCausalLM
senses = AutoModelForCausalLM.from_pretrained({SENSES!r}, trust_remote_code=True)
adapted = AutoPeftModelForCausalLM.from_pretrained({ADAPTER!r})
print(json.dumps([model(torch.tensor({IDS})).logits.tolist() for model in (senses, adapted)]))
"""
WITH_THE_GUARD = f"""
import json, acros, langfir
guard = langfir.LanguageGuard.from_pretrained({GUARD!r})
model, tokenizer = acros.load_model(guard.base_model)
(answer,) = langfir.complete(model, tokenizer, ["Wo ist mein Paket?"], guard, chat=True, max_new_tokens=4)
print(json.dumps([answer.language, guard.languages]))
"""
# In place of serving the page, this uses both its tabs, and says where the packages came from.
AS_A_SPACE = """
import json, runpy, sys
sys.meta_path[:] = [finder for finder in sys.meta_path if "editable" not in repr(finder)]
import demo, gradio
build_page, results = demo.build_page, {}
def build_and_use(chat, senses):
    turn = demo.Turn("Why?")
    chat.max_new_tokens = 4
    list(chat.answer([turn], ""))
    results["note"] = turn.guarded.note
    results["uses"] = len(senses.meanings("bank", ["The bank lends.", "The river bank."]).uses)
    results["senses"] = senses.model.name_or_path
    return build_page(chat, senses)
demo.build_page = build_and_use
gradio.Blocks.launch = lambda page, **options: results.update(title=page.title, share=options["share"])
runpy.run_path("app.py", run_name="__main__")
ours = [module for name, module in sys.modules.items() if "acros" in name or "langfir" in name or name == "demo"]
results["files"] = [module.__file__ for module in ours if not module.__name__.startswith("__editable")]
print(json.dumps(results))
"""


@pytest.fixture(scope="module")
def script():
    return SimpleNamespace(**runpy.run_path(str(SCRIPT)))


def scoped_to(name, permission):
    scope = {"entity": {"type": "org", "name": name}, "permissions": [permission]}
    return {"role": "fineGrained", "fineGrained": {"scoped": [scope]}}


@pytest.mark.parametrize(
    ("argv", "state", "message"),
    [
        (["lab"], {"token": None}, "hf auth login"),
        (["lab"], {"token": {"role": "read"}}, "this token cannot write to lab"),
        (["lab"], {"token": scoped_to("me", "repo.write")}, "this token cannot write to lab"),
        (["lab"], {"token": scoped_to("lab", "repo.content.read")}, "this token cannot write to lab"),
        (["lab"], {"role": "read"}, "me cannot write to lab; use one of me"),
        (["other"], {}, "me cannot write to other; use one of me, lab"),
        (["lab"], {"outage": 503}, "run the same again"),
        (["lab/name"], {}, "not an organisation's name"),
        (["lab", "--chat_model", str(ROOT)], {}, "give a model's Hub id"),
        # These get as far as the models, which this Hub lacks.
        (["Lab"], {"token": scoped_to("lab", "repo.write")}, "maker/plain"),
        (["me"], {}, "maker/plain"),
        (["other", "--no_push"], {"token": None}, "maker/plain"),
    ],
)
def test_what_would_fail_late_is_refused_before_any_work(argv, state, message, script, hub, tmp_path, capsys):
    vars(hub).update(state)
    repos = set(hub.repos)
    with pytest.raises(SystemExit, match="2"):
        script.main([*MODELS, "--output_dir", str(tmp_path), *argv])
    assert message in capsys.readouterr().err
    assert set(hub.repos) == repos and not any(tmp_path.iterdir())


def test_a_build_is_kept_only_when_it_is_whole_and_of_the_same_flags(script, tmp_path):
    def write(folder):
        folder.mkdir()
        (folder / "weights").touch()

    def killed(folder):
        write(folder)
        raise KeyboardInterrupt

    def artifact(write, examples=None, folder=tmp_path / "adapter"):
        return script.Artifact(folder, write, {"examples": examples}, None)

    with pytest.raises(KeyboardInterrupt):
        artifact(killed).build()
    assert not (tmp_path / "adapter").exists()
    artifact(write).build()
    artifact(write).check()
    assert [path.name for path in tmp_path.iterdir()] == ["adapter"]
    with pytest.raises(FileExistsError, match="built without --examples; delete it"):
        artifact(write, examples=8).check()
    with pytest.raises(FileExistsError, match="not built by this script"):
        artifact(write, folder=tmp_path).check()


@pytest.mark.parametrize(("argv", "options"), [([], {}), (["--examples", "8"], {"examples": 8})])
def test_the_export_gets_a_number_of_examples_only_if_one_is_given(argv, options, script, monkeypatch):
    calls = []
    monkeypatch.setattr(acros, "load_model", lambda *_: ("model", "tokenizer"))
    monkeypatch.setattr(langfir.LanguageGuard, "from_pretrained", lambda folder: folder.name)
    monkeypatch.setattr(langfir, "export_lora", lambda *args, **kwargs: calls.append((args, kwargs)))
    *_, adapter = script.artifacts_of(script.Parser("", None, script.FLAGS).parse_args(["lab", *MODELS, *argv]))
    adapter.write("folder")
    assert calls == [(("model", "tokenizer", "chat-guard", "folder"), options)]


def test_a_space_replaces_the_hubs_card_and_its_own_files_and_nothing_else(script, hub, tmp_path):
    written = script.write_space(tmp_path, "maker/chat", "lab/guard", SENSES)
    files = {name: written[name] for name in ("app.py", "README.md", "hub_acros.py")}
    repository = Repository("me/space", space_sdk="gradio")
    push(repository, script.SPACE, files, "First")
    pushed = {name: file.read_bytes() for name, file in files.items()}
    assert hub.repos["spaces/me/space"] == pushed and "me/space" not in hub.repos

    own = {"README.md": b"# Mine", "notes.txt": b"mine"}
    hub.repos["spaces/me/space"] |= {**own, "langfir/guard/dropped.py": b"pass"}
    push(repository, script.SPACE, files, "Second")
    assert hub.repos["spaces/me/space"] == pushed | own

    hub.repos["spaces/me/space"] = {"app.py": b"print('another app')"}
    with pytest.raises(FileExistsError, match="me/space/app.py, which is not part of the demo's Space"):
        push(repository, script.SPACE, files, "Third")


@pytest.fixture(scope="module")
def published(tmp_path_factory):
    """A Hub after three runs: one that only builds, one whose last push fails, and one that goes on."""
    hub, home = LoopbackHub(), tmp_path_factory.mktemp("home")
    tokenizer = chat_tokenizer()
    model = tiny_backbone(vocab_size=len(tokenizer), max_position_embeddings=1024)
    model.save_pretrained(home / "base"), tokenizer.save_pretrained(home / "base")
    base = {name: file.read_bytes() for name, file in files_under(home / "base").items()}
    hub.repos = {"maker/plain": base, "maker/chat": base}

    environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
    environment |= {"HF_ENDPOINT": hub.url, "HF_TOKEN": "dummy", "HF_HOME": str(home / "cache")}
    environment |= {"HF_HUB_DISABLE_XET": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "GRADIO_ANALYTICS_ENABLED": "False"}
    environment |= {"NO_PROXY": "127.0.0.1", "no_proxy": "127.0.0.1", "OMP_NUM_THREADS": "1"}

    def python(*argv, cwd=ROOT, code=0):
        own = environment | {"PYTHONPATH": str(cwd)}
        run = subprocess.run([sys.executable, *argv], cwd=cwd, env=own, capture_output=True, text=True)
        assert run.returncode == code, run.stderr
        return run

    def publish(*flags, code=0):
        flags = ["lab", *MODELS, "--output_dir", home / "built", "--examples", "8", *flags]
        return python(SCRIPT, *flags, code=code)

    built = publish("--no_push")
    assert set(hub.repos) == {"maker/plain", "maker/chat"} and "/api/whoami-v2" not in hub.requests
    for folder in (home / "built").iterdir():
        (folder / "notes.txt").write_text("private")
    hub.before_commit = lambda: setattr(hub, "refuse_commits", ADAPTER in hub.repos)
    failed = publish("--private", code=2)
    hub.reset()
    finished = publish("--private")
    yield SimpleNamespace(hub=hub, home=home, python=python, base=model, runs=(built, failed, finished))
    hub.shutdown()


def last_line(run):
    return json.loads(run.stdout.splitlines()[-1])


@pytest.mark.real
def test_a_rerun_builds_nothing_again_and_sends_only_what_was_built(published):
    failed = published.runs[1]
    assert [run.stdout.count("] Building") for run in published.runs] == [3, 0, 0]
    assert [run.stdout.count("pushed: ") for run in published.runs] == [0, 3, 4]
    assert "run the same again" in failed.stderr.splitlines()[-1] and "Traceback" not in failed.stderr

    assert published.hub.private == {SENSES, GUARD, ADAPTER, SPACE}
    for repo in published.hub.private:
        files = published.hub.repos[repo]
        assert set(files) == set(files_under(published.home / "built" / repo.split("/")[-1])) - {
            "notes.txt",
            "built.json",
        }
        for name, content in files.items():
            assert bytes(published.home) not in content and bytes(ROOT / "scripts") not in content, name


@pytest.mark.real
@torch.no_grad()
def test_the_senses_and_the_adapter_load_without_our_packages(published):
    senses, adapted = map(torch.tensor, last_line(published.python("-c", WITHOUT_OUR_PACKAGES, cwd=published.home)))
    ids, built = torch.tensor(IDS), published.home / "built"
    plain = published.base(ids).logits
    assert_close(senses, acros.AcrosForCausalLM.from_pretrained(built / "plain-senses")(ids).logits)
    assert_close(adapted, PeftModel.from_pretrained(published.base, built / "chat-guard-lora")(ids).logits)
    assert not torch.equal(senses, plain) and not torch.equal(adapted, plain)


@pytest.mark.real
def test_the_guard_loads_with_the_model_that_it_names(published):
    language, languages = last_line(published.python("-c", WITH_THE_GUARD))
    assert (language, len(languages)) == ("de", 16)


@pytest.mark.real
def test_the_spaces_files_are_enough_to_build_the_app(published, tmp_path):
    for name, content in published.hub.repos[SPACE].items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    header = SpaceCard.load(tmp_path / "README.md").data
    assert (header.sdk, header.sdk_version, header.app_file) == ("gradio", metadata.version("gradio"), "app.py")
    with mock.patch("setuptools.setup") as setup:
        runpy.run_path(str(ROOT / "setup.py"))
    listed = (tmp_path / "requirements.txt").read_text().splitlines()
    assert set(map(Requirement, listed)) == set(map(Requirement, setup.call_args.kwargs["install_requires"]))

    app = last_line(published.python("-c", AS_A_SPACE, cwd=tmp_path))
    assert (app["title"], app["share"], app["senses"]) == ("acros-langfir", False, SENSES)
    assert app["note"] and app["uses"] == 2
    assert app["files"] and all(file.startswith(str(tmp_path)) for file in app["files"])
