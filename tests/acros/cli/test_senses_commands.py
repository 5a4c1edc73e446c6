import io
import json
import shutil

import pytest

from acros.cli import main
from support.cli import printed, refusal

TEXT = "The river bank was near"


@pytest.mark.parametrize(
    ("task", "data"),
    [
        *(("perplexity", "texts.txt"), ("separation", "texts.txt"), ("lama", "facts.json"), ("wordsim", "pairs.tsv")),
        *(("wsd", "tiny.data.xml"), ("coinco", "coinco.xml"), ("bottleneck", "texts.txt")),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:An input array is constant")
def test_every_task_writes_a_result_that_compares(task, data, acros_folder, data_sets, wordnet, tmp_path, capsys):
    output = tmp_path / "new" / "r.json"
    printed(main, capsys, "eval", task, acros_folder, data_sets / data, "--output", output, "--wordnet", wordnet)
    content = json.loads(output.read_text())
    assert content["metrics"] and content["settings"]["items"] == len(content["rows"])
    assert "difference" in printed(main, capsys, "compare", output, output, "--resamples", 50)


def test_a_plain_decoder_serves_where_no_senses_are_needed(backbone_folder, data_sets, tmp_path, capsys):
    flags = [backbone_folder, data_sets / "texts.txt"]
    assert "1 items" in printed(main, capsys, "eval", "perplexity", *flags, "--limit", 1)
    printed(main, capsys, "eval", "bottleneck", *flags, "--plot", tmp_path / "curve.png")
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")
    assert "no sense pathway" in refusal(main, capsys, "eval", "separation", *flags)


def test_senses_wsd_and_steer(acros_folder, wordnet, tmp_path, capsys):
    assert "[2] A bank" in printed(
        main, capsys, "senses", acros_folder, "bank", TEXT, "A bank", "--html", tmp_path / "p.html"
    )
    assert "<mark>bank</mark>" in (tmp_path / "p.html").read_text()
    assert "bank%1:17:01::" in printed(main, capsys, "wsd", acros_folder, "bank", TEXT, "--wordnet", wordnet)
    (tmp_path / "glosses.txt").write_text("a lender\r\n\r\nan edge", encoding="utf-16")
    text = printed(
        main, capsys, "wsd", acros_folder, "bank", TEXT, "--glosses", tmp_path / "glosses.txt", "--method", "sense-norm"
    )
    assert text.count("[tied]") == 2 and "uses the senses: yes" in text
    text = printed(main, capsys, "steer", acros_folder, "bank", TEXT, "--toward", "of")
    assert all(part in text for part in ("KL 0.05", "rose", "fell", "after:"))


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        (["senses", "unused", "lake", TEXT], "not a word of"),
        (["wsd", "unused", "bank", TEXT, "--wordnet", "nowhere"], "apt install"),
        (["eval", "wsd", "unused", "nowhere"], "no such file"),
        (["eval", "coinco", "unused", "nowhere"], "no such file"),
        (["eval", "lama", "unused", "x", "--limit", "0"], "--limit"),
        (["eval", "lama", "unused", "x", "--output", "."], "is a folder"),
        (["eval", "lama", "unused", "x.json", "--output", "x.json"], "is an input"),
        (["compare", __file__, __file__], "not a result"),
    ],
)
def test_bad_input_is_refused_before_the_model_loads(argv, message, capsys):
    assert message in refusal(main, capsys, *argv)


def test_a_missing_device_and_damaged_weights_give_one_line(acros_folder, tmp_path, capsys):
    assert "this machine has cpu" in refusal(main, capsys, "senses", acros_folder, "bank", TEXT, "--device", "gpu")
    shutil.copytree(acros_folder, tmp_path / "copy")
    (tmp_path / "copy/model.safetensors").write_bytes((acros_folder / "model.safetensors").read_bytes()[:-9])
    assert "fresh copy" in refusal(main, capsys, "senses", tmp_path / "copy", "bank", TEXT)


def test_an_empty_data_set_is_refused_before_the_model_loads(tmp_path, capsys):
    (tmp_path / "pairs.tsv").write_text("word1\tword2\tscore\n")
    assert "no items" in refusal(main, capsys, "eval", "wordsim", "unused", tmp_path / "pairs.tsv")


def test_an_ascii_console_still_gets_the_result(acros_folder, monkeypatch):
    console = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    monkeypatch.setattr("sys.stdout", console)
    main(["senses", str(acros_folder), "bank", "A café by the bank"])
    assert rb"A caf\xe9 by the bank" in console.buffer.getvalue()
