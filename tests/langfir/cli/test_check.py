import shutil

import pytest

from acros_common.results import Result
from langfir.cli import main
from support.cli import printed, refusal
from support.judges import write_encoder
from support.tiny import tiny_vector


@pytest.fixture
def command(backbone_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(backbone_folder, "model")
    (tmp_path / "model" / "chat_template.jinja").write_text("{% for m in messages %}{{ m.content }} {% endfor %}")
    (tmp_path / "prompts.csv").write_text("id,prompt\n1,Why?\n2,How?\n3,When?\n")
    tiny_vector().save_pretrained("vectors")
    return ["check", "--model", "model", "--prompts", "prompts.csv"]


def test_a_check_is_printed_and_stored(command, tokenizer, language_id, capsys):
    write_encoder("encoder", tokenizer)
    judges = ["--language_id", language_id, "--similarity_model", "encoder"]
    sizes = ["--limit", 2, "--show", 1, "--max_new_tokens", 4]
    text = printed(main, capsys, *command, *judges, *sizes, "--system", "Deutsch!", "--output", "check.json")

    result = Result.load("check.json")
    assert text.startswith("language-check") and " of 2" in text
    assert "> Why?" in text and "> How?" not in text
    assert [row["prompt"] for row in result.rows] == ["Why?", "How?"]
    assert result.settings["system"] == "Deutsch!"
    assert result.settings["similarity_model"] == "encoder"
    assert "--similarity_model" in refusal(main, capsys, *command, *judges, "--similarity_model", "./no/such/folder")


def test_no_encoder_is_loaded_unless_it_is_asked_for(command, capsys):
    printed(main, capsys, *command, "--max_new_tokens", 2, "--output", "check.json")
    result = Result.load("check.json")
    assert result.settings["similarity_model"] is None
    assert {"system prompt/usable", "vector/in_language"} <= set(result.rows[0]["scores"])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--language_id", "nobody/judge"], "lid.176.ftz with --language_id"),
        (["--output", "prompts.csv"], "is an input"),
        (["--text_column", "question"], "'question'"),
        (["--chat_template_kwargs", "[1]"], "JSON"),
        (["--show", "-1"], "0 or more"),
    ],
)
def test_bad_input_gives_one_line(command, flags, message, capsys):
    assert message in refusal(main, capsys, *command, *flags)
