"""No command loses a file that was there, and the one writer keeps what the user set up at a path."""

import json
import os
import shutil
import stat
import tempfile
import threading
from pathlib import Path

import pytest
import torch
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from safetensors.torch import save
from transformers import AutoTokenizer

import acros
import acros.cli
import langfir
import langfir.cli
from acros_common.cli.files import check_not_read
from acros_common.cli.programs import ACROS, LANGFIR
from acros_common.results import Result
from acros_common.samples import sample_path
from langfir.serving.gguf_files import export_gguf
from storage_acros import NEW_FOLDER, files_under, writing_folder
from support.authors import write_theirs
from support.cli import printed, refusal
from support.judges import write_encoder
from support.saes import axis_sae
from support.tiny import TURNS, tiny_acros, tiny_backbone, tiny_tokenizer, tiny_vector

pytestmark = [pytest.mark.filterwarnings("ignore"), pytest.mark.usefixtures("any_export_will_do")]

GERMAN = "--data {table} --text_column de"
SMALL = "--model {plain} --data {flores} --languages de --tune_on de --language_id {judge} --output_dir out"
SMALL += " --sentences 4 --validation 1 --test 1 --max_new_tokens 1 --layers 1 --scales 1"
ONE_STEP = "--max_steps 1 --max_length 128 --output_dir out --overwrite_output_dir"
#: Each with every flag that lets it replace something.
WRITERS = [
    "acros induce --model {plain} --data {prose} --num_senses 4 " + ONE_STEP,
    "acros adapt --model {acros} --data {table} --columns en id --max_pairs 40 --backbone lora " + ONE_STEP,
    "acros merge {adapter} out",
    "acros convert {theirs} --output_dir out",
    "acros senses {acros} bank bank --html out/page.html",
    "acros meanings {plain} the --file {short} --html out/page.html --plot out/shares.svg",
    "acros wsd {plain} --file {short} --wordnet {wordnet} --output out/tags.jsonl",
    "acros eval bottleneck {acros} {prose} --tokens 100 --output out/result.json --plot out/curve.svg",
    "langfir discover --model {plain} --language de --layer 1 --scale 1 --output_dir out --overwrite " + GERMAN,
    "langfir guard --model {plain} --languages de --output_dir out --overwrite",
    "langfir train-sae --model {plain} --width 32 --steps 1 --max_tokens 99 --output_dir out --overwrite " + GERMAN,
    "langfir export --vectors {vectors} --format gguf --output out/de.gguf",
    "langfir export --vectors {vectors} --model {plain} --format lora --examples 8 --output out",
    "langfir export --vectors {vectors} --model {plain} --format merged --examples 8 --output out",
    "langfir check --vectors {vectors} --model {plain} --limit 1 --max_new_tokens 1 --language_id {judge} "
    "--similarity_model {encoder} --output out/check.json",
    "langfir benchmark --methods diffmean --save_vectors " + SMALL,
    "langfir analyze --analyses counts --sae {sae} " + SMALL,
]
WRITE_NO_FILE = {"acros": {"push", "steer", "compare", "average"}, "langfir": {"push", "generate"}}
PROGRAMS = {"acros": ACROS, "langfir": LANGFIR}
FOREIGN = [b"my notes", b'{"model_type": "llama", "text": "a"}\n', save({"weight": torch.ones(2)}), b"\x89PNG\xff\0"]


@pytest.fixture(scope="session")
def inputs(tmp_path_factory, backbone_folder, acros_folder, flores, wordnet, language_id):
    from acros.adapters import add_lora, write_adapter

    folder = tmp_path_factory.mktemp("inputs")
    made = {name: folder / name for name in ("plain", "adapter", "theirs", "vectors", "encoder", "sae", "short")}
    shutil.copytree(backbone_folder, made["plain"])
    (made["plain"] / "chat_template.jinja").write_text(TURNS)
    write_adapter(add_lora(acros.load_model(str(acros_folder))[0], rank=2), made["adapter"])
    write_theirs(made["theirs"])
    tiny_vector(layer=1).save_pretrained(made["vectors"])
    write_encoder(made["encoder"], tiny_tokenizer())
    axis_sae(hook="blocks.1.hook_resid_post").save_model(made["sae"])
    made["short"].write_text("The bank\n")
    given = {"acros": acros_folder, "flores": flores, "wordnet": wordnet, "judge": language_id}
    return made | given | {"table": sample_path("sentences.tsv"), "prose": sample_path("prose.txt")}


def exit_code(line, inputs, folder):
    program, *words = line.split()
    argv = [f"{folder}/{word}" if word.split("/")[0] == "out" else word.format(**inputs) for word in words]
    try:
        return PROGRAMS[program].run(argv)
    except SystemExit as stop:
        return stop.code


def test_every_command_is_known_to_write_or_not():
    for name, program in PROGRAMS.items():
        writers = {line.split()[1] for line in WRITERS if line.startswith(name)}
        assert writers | WRITE_NO_FILE[name] == set(program.commands)


@pytest.mark.parametrize("line", WRITERS, ids=lambda line: "-".join(line.split()[:2]))
def test_a_file_that_was_there_stays_whole(line, inputs, tmp_path):
    assert exit_code(line, inputs, tmp_path) == 0
    written = files_under(tmp_path / "out")
    (tmp_path / "new").touch()
    assert {file.stat().st_mode for file in written.values()} == {(tmp_path / "new").stat().st_mode}

    names = st.sampled_from([name for name in written if not name.startswith("cache/")] + ["notes.txt", ".env"])
    placed = st.tuples(st.sampled_from(FOREIGN), st.sampled_from([shutil.copyfile, os.symlink, os.link]))

    @settings(max_examples=6, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
    @given(st.dictionaries(names, placed, min_size=1, max_size=3))
    def holds(files):
        folder = Path(tempfile.mkdtemp(dir=tmp_path))
        before = {}
        for number, (name, (content, place)) in enumerate(files.items()):
            original, path = folder / str(number), folder / "out" / name
            original.write_bytes(content)
            path.parent.mkdir(parents=True, exist_ok=True)
            place(original, path)
            before |= {original: content, path: content}
        assert exit_code(line, inputs, folder) in (0, 2)
        assert {path: path.read_bytes() for path in before} == before

    holds()


def save_result(path, task="new"):
    Result(task, {}, []).save(path)


def test_a_link_is_written_through_and_permissions_stay(tmp_path):
    target, link = tmp_path / "served.json", tmp_path / "link.json"
    link.symlink_to(target)
    save_result(link, "old")
    target.chmod(0o640)
    save_result(link)
    assert link.is_symlink() and Result.load(target).task == "new"
    assert stat.S_IMODE(target.stat().st_mode) == 0o640


def test_a_read_only_output_is_kept(tmp_path):
    file = tiny_vector().save_pretrained(tmp_path)
    file.chmod(0o444)
    with pytest.raises(PermissionError, match="read-only"):
        tiny_vector(seed=1).save_pretrained(tmp_path)


def test_a_pipe_gets_the_output_and_stays_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=save_result, args=[pipe])
    writer.start()
    assert json.loads(pipe.read_bytes())["task"] == "new"
    writer.join()
    assert pipe.is_fifo()


def test_weights_that_another_folder_lends_by_a_link_are_kept(tmp_path):
    tiny_acros().save_pretrained(tmp_path / "a")
    shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=os.symlink)
    with pytest.raises(FileExistsError, match="is a link"):
        tiny_acros("neox").save_pretrained(tmp_path / "b")


def test_a_checkpoint_never_replaces_a_plain_model(tmp_path):
    tiny_backbone().save_pretrained(tmp_path)
    with pytest.raises(FileExistsError, match="not part of an ACROS checkpoint"):
        tiny_acros().save_pretrained(tmp_path)


def test_a_vector_replaces_only_its_own_models(tmp_path):
    tiny_vector(base_model="a/one").save_pretrained(tmp_path)
    tiny_vector(base_model="a/one", seed=1).save_pretrained(tmp_path)
    with pytest.raises(FileExistsError, match="overwrite=True"):
        tiny_vector(base_model="a/two").save_pretrained(tmp_path)
    tiny_vector(base_model="a/two").save_pretrained(tmp_path, overwrite=True)
    assert langfir.SteeringVector.from_pretrained(tmp_path).base_model == "a/two"


def test_a_vector_leaves_a_models_files_and_card_alone(tmp_path):
    tiny_acros().save_pretrained(tmp_path)
    before = {file: file.read_bytes() for file in files_under(tmp_path).values()}
    tiny_vector().save_pretrained(tmp_path)
    assert {file: file.read_bytes() for file in before} == before


def test_a_control_vector_replaces_only_another(tmp_path):
    import gguf

    export_gguf(tiny_vector(layer=1), tmp_path / "de.gguf")
    export_gguf(tiny_vector(layer=1, seed=1), tmp_path / "de.gguf")
    writer = gguf.GGUFWriter(tmp_path / "model.gguf", "llama")
    writer.write_header_to_file(), writer.write_kv_data_to_file(), writer.close()
    with pytest.raises(FileExistsError, match="not a control vector"):
        export_gguf(tiny_vector(layer=1), tmp_path / "model.gguf")


def test_a_folder_that_fills_during_the_work_is_kept(tmp_path):
    with pytest.raises(FileExistsError, match="not empty"), writing_folder(tmp_path, NEW_FOLDER) as scratch:
        (scratch / "weights").write_text("ours")
        (tmp_path / "weights").write_text("theirs")
    assert (tmp_path / "weights").read_text() == "theirs"


def test_a_save_that_stopped_between_two_renames_can_be_run_again(tmp_path, monkeypatch):
    def write(text):
        with writing_folder(tmp_path, NEW_FOLDER) as scratch:
            (scratch / "a").write_text(text), (scratch / "b").write_text(text)

    def stop_at_b(source, target, rename=os.replace):
        if Path(target).name == "b":
            raise KeyboardInterrupt
        rename(source, target)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "replace", stop_at_b)
        write("first")
    write("second")
    assert {name: file.read_text() for name, file in files_under(tmp_path).items()} == {"a": "second", "b": "second"}


@pytest.mark.parametrize("source", ["corpus", "corpus/*.txt", "**/*.txt", "alias", "corpus/../corpus"])
@pytest.mark.parametrize("output", ["corpus/a.txt", "corpus/new.txt", "link.jsonl"])
def test_an_output_is_never_among_the_inputs(source, output, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("corpus").mkdir()
    Path("corpus/a.txt").write_text("text")
    Path("alias").symlink_to("corpus")
    os.link("corpus/a.txt", "link.jsonl")
    with pytest.raises(ValueError, match="is an input"):
        check_not_read(output, source)
    check_not_read("elsewhere/tags.jsonl", source)


@pytest.mark.parametrize("family", ["qwen2", "gpt2", "gemma2", "llama"])
def test_a_folder_without_its_tokenizer_is_refused(family, tmp_path):
    tiny_backbone(family).save_pretrained(tmp_path)
    with pytest.raises((ValueError, FileNotFoundError), match="tokenizer.save_pretrained"):
        acros.load_model(str(tmp_path))


@pytest.mark.parametrize("flags", ["induce --save_backbone false --num_senses 4", "adapt --backbone lora"])
def test_a_push_sends_the_run_alone_and_no_path(flags, inputs, hub, tmp_path, capsys):
    command = flags.split()[0]
    for name in (".env", "notes.md", "vocab.txt", "train.json", "other.safetensors"):
        (tmp_path / name).write_text("private")
    data = shutil.copy(inputs["table"], tmp_path)
    own = {"induce": [inputs["plain"], "--text_column", "en"], "adapt": [inputs["acros"], "--columns", "en", "id"]}
    argv = [*flags.split(), "--model", *own[command], "--data", data, "--max_steps", 1, "--max_length", 128]
    printed(acros.cli.main, capsys, *argv, "--output_dir", tmp_path, "--push_to_hub", "--hub_model_id", f"me/{command}")
    published = hub.repos[f"me/{command}"]
    assert b"private" not in published.values() and "sentences.tsv" not in published
    assert [name for name, content in published.items() if os.fsencode(tmp_path.parent) in content] == []
    assert len(AutoTokenizer.from_pretrained(f"me/{command}", config=tiny_backbone().config)) > 256


def test_an_export_names_no_path(inputs, tmp_path):
    model, tokenizer = acros.load_model(str(inputs["plain"]))
    for export in (langfir.export_lora, langfir.export_merged):
        export(model, tokenizer, tiny_vector(), tmp_path / export.__name__, examples=8)
    path = os.fsencode(inputs["plain"].parent)
    assert [name for name, file in files_under(tmp_path).items() if path in file.read_bytes()] == []


def test_a_push_keeps_another_artifact(hub, inputs, capsys):
    tiny_backbone().push_to_hub("me/plain")
    before = dict(hub.repos["me/plain"])
    assert "me/plain/config.json" in refusal(acros.cli.main, capsys, "push", "me/plain", inputs["acros"])
    tiny_vector().push_to_hub("me/plain")
    assert hub.repos["me/plain"].items() > before.items()


def test_a_push_drops_the_weights_that_it_supersedes(hub):
    tiny_acros().push_to_hub("me/resharded")
    tiny_acros().push_to_hub("me/resharded", max_shard_size="100KB", tags=["mine"])
    assert "model.safetensors" not in hub.repos["me/resharded"]
    assert b"- mine" in hub.repos["me/resharded"]["README.md"]


def test_a_push_that_gets_no_answer_ends(hub, monkeypatch):
    monkeypatch.setattr("hub_acros.PUSH_TIMEOUT", 0.2)
    hub.outage = "silence"
    with pytest.raises(OSError, match="timed out.*push again"):
        tiny_vector().push_to_hub("me/silent")
