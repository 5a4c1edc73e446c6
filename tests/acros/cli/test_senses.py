import io
import shutil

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
