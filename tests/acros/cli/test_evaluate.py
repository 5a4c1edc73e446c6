import json

import pytest

from acros.cli import main
from acros.cli.evaluate import EVAL_FLAGS, TASKS
from acros_common.cli.flags import Parser
from support.cli import printed, refusal


@pytest.mark.parametrize(
    ("task", "data"),
    [
        *(("perplexity", "texts.txt"), ("separation", "texts.txt"), ("lama", "facts.json"), ("wordsim", "pairs.tsv")),
        *(("wsd", "tiny.data.xml"), ("coinco", "coinco.xml"), ("bottleneck", "texts.txt")),
        *(("wic", "dev.data.txt"), ("coarsewsd", ".")),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:An input array is constant")
def test_every_task_writes_a_result_that_compares(task, data, acros_folder, data_sets, wordnet, tmp_path, capsys):
    output = tmp_path / "new" / "r.json"
    printed(main, capsys, "eval", task, acros_folder, data_sets / data, "--output", output, "--wordnet", wordnet)
    content = json.loads(output.read_text())
    assert content["metrics"] and content["settings"]["items"] == len(content["rows"])
    assert "difference" in printed(main, capsys, "compare", output, output, "--resamples", 50)


@pytest.mark.parametrize(
    ("task", "data", "system"),
    [
        *(("perplexity", "texts.txt", "backbone"), ("separation", "texts.txt", "untrained")),
        *(("lama", "facts.json", "backbone"), ("wordsim", "pairs.tsv", "untrained"), ("coinco", "coinco.xml", "boost")),
        *(("wsd", "tiny.data.xml", "shares/random-atoms"), ("wic", ".", "random-atoms")),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:An input array is constant")
def test_dictionary_senses_stand_beside_controls(task, data, system, dictionary_folder, data_sets, wordnet, capsys):
    assert system in printed(main, capsys, "eval", task, dictionary_folder, data_sets / data, "--wordnet", wordnet)


def test_a_limit_on_pairs_is_a_seeded_sample_of_the_whole_file(tmp_path):
    files = [tmp_path / "en.txt", tmp_path / "sw.txt"]
    for file in files:
        file.write_text("".join(f"Sentence {number}\n" for number in range(100)))

    def numbers(*seed):
        flags = Parser("acros eval", None, EVAL_FLAGS).parse_args(
            ["retrieval", "unused", *map(str, files), "--limit", "5", *seed]
        )
        return [int(source.split()[1]) for source, _ in TASKS["retrieval"].read(flags)]

    assert numbers() == [5, 33, 49, 53, 97]  # Published figures depend on this draw.
    assert numbers("--seed", "1") != numbers()


def test_a_plain_decoder_serves_where_no_senses_are_needed(backbone_folder, data_sets, tmp_path, capsys):
    flags = [backbone_folder, data_sets / "texts.txt"]
    assert "1 items" in printed(main, capsys, "eval", "perplexity", *flags, "--limit", 1)
    printed(main, capsys, "eval", "bottleneck", *flags, "--plot", tmp_path / "curve.png")
    assert (tmp_path / "curve.png").read_bytes().startswith(b"\x89PNG")
    assert "no sense pathway" in refusal(main, capsys, "eval", "separation", *flags)


@pytest.mark.parametrize(
    ("argv", "message"),
    [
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


def test_an_empty_data_set_is_refused_before_the_model_loads(tmp_path, capsys):
    (tmp_path / "pairs.tsv").write_text("word1\tword2\tscore\n")
    assert "no items" in refusal(main, capsys, "eval", "wordsim", "unused", tmp_path / "pairs.tsv")
