import io
import json
import shutil

import pytest

from acros.cli import main
from support.cli import printed, refusal

TEXT = "The river bank was near"


def test_senses_prints_a_table_and_writes_a_page(acros_folder, tmp_path, capsys):
    page = tmp_path / "p.html"
    table = printed(main, capsys, "senses", acros_folder, "bank", TEXT, "A bank", "--html", page)
    assert "[2] A bank" in table
    assert "<mark>bank</mark>" in page.read_text()


def test_a_missing_word_is_refused_before_the_model_loads(capsys):
    assert "not a word of" in refusal(main, capsys, "senses", "unused", "lake", TEXT)


def test_a_missing_device_gives_one_line(acros_folder, capsys):
    assert "this machine has cpu" in refusal(main, capsys, "senses", acros_folder, "bank", TEXT, "--device", "gpu")


def test_damaged_weights_give_one_line(acros_folder, tmp_path, capsys):
    copy = shutil.copytree(acros_folder, tmp_path / "copy")
    weights = copy / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-9])
    assert "fresh copy" in refusal(main, capsys, "senses", copy, "bank", TEXT)


def test_an_ascii_console_still_gets_the_result(acros_folder, monkeypatch):
    console = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    monkeypatch.setattr("sys.stdout", console)
    main(["senses", str(acros_folder), "bank", "A café by the bank"])
    assert rb"A caf\xe9 by the bank" in console.buffer.getvalue()


def test_steer_prints_the_edit_and_a_continuation(acros_folder, capsys):
    text = printed(main, capsys, "steer", acros_folder, "bank", "The river bank was near", "--toward", "of")
    for part in ("KL 0.05", "rose", "fell", "after:"):
        assert part in text


TEXT = "The river bank was near"


def test_wsd_names_wordnets_meanings_by_key(acros_folder, wordnet, capsys):
    assert "bank%1:17:01::" in printed(main, capsys, "wsd", acros_folder, "bank", TEXT, "--wordnet", wordnet)


def test_wsd_reads_glosses_from_a_file_and_marks_ties(acros_folder, tmp_path, capsys):
    glosses = tmp_path / "glosses.txt"
    glosses.write_text("a lender\r\n\r\nan edge", encoding="utf-16")
    text = printed(main, capsys, "wsd", acros_folder, "bank", TEXT, "--glosses", glosses, "--method", "sense-norm")
    assert text.count("[tied]") == 2
    assert "uses the senses: yes" in text


def test_a_missing_wordnet_is_refused_before_the_model_loads(capsys):
    assert "apt install" in refusal(main, capsys, "wsd", "unused", "bank", TEXT, "--wordnet", "nowhere")


def test_a_file_becomes_a_line_of_json_a_text(backbone_folder, wordnet, tmp_path, capsys):
    (tmp_path / "texts.csv").write_text('id,text\n1,"Geese, by the bank"\n2,Nothing\n', encoding="utf-8-sig")
    flags = ["wsd", backbone_folder, "--file", tmp_path / "texts.csv", "--wordnet", wordnet]
    lines = printed(main, capsys, *flags)
    first, second = map(json.loads, lines.splitlines())
    assert [(word["lemma"], word["span"]) for word in first["words"]] == [("goose", [0, 5]), ("bank", [14, 18])]
    assert second == {"text": "Nothing", "words": []}
    assert printed(main, capsys, *flags, "--output", tmp_path / "tags.jsonl") == ""
    assert (tmp_path / "tags.jsonl").read_text() == lines
    assert "is an input" in refusal(main, capsys, *flags, "--output", tmp_path / "texts.csv")


def test_the_help_of_wsd_shows_both_uses(capsys):
    with pytest.raises(SystemExit):
        main(["wsd", "--help"])
    assert {"--file", "--output", "--gloss", "--method"} <= set(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ([], "either a word and its sentence, or --file"),
        (["bank"], "either a word and its sentence, or --file"),
        (["bank", TEXT, "--file", "texts.txt"], "either a word and its sentence, or --file"),
        (["--file", "texts.txt", "--gloss", "an edge"], "--gloss does nothing with --file"),
        (["--output", "tags.jsonl", "bank", TEXT], "--output does nothing without --file"),
    ],
)
def test_wsd_refuses_a_mix_of_its_two_uses(argv, message, capsys):
    assert message in refusal(main, capsys, "wsd", "unused", *argv)
