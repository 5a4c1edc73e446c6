"""Uses are sorted into as many meanings as they have, counted, and shown."""

import random
import zlib

import pytest
import torch
import torch.nn.functional as F

import acros
from acros.cli import main
from acros.meanings import finding, predictions
from acros.meanings.clustering import find_centres
from acros_common.figures import save_figure
from support.cli import printed, refusal
from support.tiny import tiny_acros, tiny_backbone, tiny_tokenizer

MODEL, TOKENIZER = tiny_backbone(), tiny_tokenizer()
TOPICS = {"loan": 14, "river": 6}
TEXTS = [f"The {topic} and the bank, number {number}." for topic, count in TOPICS.items() for number in range(count)]
YEARS = [9, 10] * 10


def find(texts=TEXTS, **options):
    return acros.find_meanings(MODEL, TOKENIZER, texts, "bank", progress=False, **options)


@pytest.fixture
def planted(monkeypatch):
    """A random model knows no meanings, so each topic gets a direction of its own, and each text some noise."""

    def noise(text):
        return torch.randn(MODEL.config.hidden_size, generator=torch.Generator().manual_seed(zlib.crc32(text.encode())))

    def states(model, tokenizer, uses, prompts):
        rows = [3 * noise(use.text.split()[1]) + 0.3 * noise(use.text) for use in uses]
        return torch.stack(rows)[:, None].expand(-1, len(prompts), -1)

    monkeypatch.setattr(predictions, "follow_up_states", states)


@pytest.mark.parametrize("sizes", [[1], [2], [60], [20, 20], [90, 8], [30, 20, 12, 9, 7]])
def test_the_clusters_are_as_many_as_were_planted_however_unequal(sizes):
    torch.manual_seed(0)
    labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    vectors = F.normalize(
        torch.randn(len(sizes), 64)[labels] + 0.5 * torch.randn(64) + 0.8 * torch.randn(len(labels), 64)
    )
    found = (vectors @ find_centres(vectors).T).argmax(-1)
    assert torch.equal(found[:, None] == found, labels[:, None] == labels)


@pytest.mark.usefixtures("planted")
def test_meanings_come_commonest_first_with_their_uses_examples_and_intervals():
    found = find(groups=YEARS)
    assert [meaning.count for meaning in found.meanings] == [14, 6]
    assert [(use.text_index, use.meaning) for use in found.uses] == list(enumerate([0] * 14 + [1] * 6))
    assert all("river" in example for example in found.meanings[1].examples) and len(found.meanings[1].examples) == 3
    assert found.meanings[0].words != found.meanings[1].words and "bank" not in found.meanings[0].words
    assert list(found.shares_by_group()) == [9, 10]
    assert found.shares_by_group()[9][0] == pytest.approx((7, 0.7, 0.3968, 0.8922), abs=1e-4)
    assert found.to_pandas().groupby("name").size().to_dict() == {each.name: each.count for each in found.meanings}
    assert found.concordance(1).count("river and the [bank]") == 6 and "7 (70%, 40-89)" in str(found)


@pytest.mark.usefixtures("planted")
def test_one_meaning_is_an_answer_unless_more_are_asked_for():
    assert [meaning.count for meaning in find(TEXTS[:14]).meanings] == [14]
    assert len(find(TEXTS[:14], num_meanings=3).meanings) == 3 and len(find(num_meanings=1).meanings) == 1


@pytest.mark.usefixtures("planted")
def test_uses_beyond_the_sample_join_its_clusters_and_a_repeated_text_is_counted_each_time(monkeypatch):
    monkeypatch.setattr(finding, "CLUSTERED", 16)
    assert [meaning.count for meaning in find(iter(TEXTS + TEXTS[-1:] * 20)).meanings] == [26, 14]


def test_the_result_is_the_same_on_every_run_in_any_order_and_with_a_pathway():
    found = find(num_meanings=2)
    assert find(num_meanings=2) == found
    assert find(random.Random(0).sample(TEXTS, len(TEXTS)), num_meanings=2).meanings == found.meanings
    assert acros.find_meanings(tiny_acros(), TOKENIZER, TEXTS, "bank", num_meanings=2) == found


def test_own_glosses_keep_their_order_and_get_what_disambiguate_chooses():
    glosses = ["a firm that lends money", "the edge of a river", "a row of keys", "a tilt in flight"]
    texts = [TEXTS[0], "She sat on the bank.", TEXTS[-1]]
    found = find(texts, glosses=glosses)
    chosen = [acros.disambiguate(MODEL, TOKENIZER, text, "bank", glosses)[0].gloss for text in texts]
    assert [glosses[use.meaning] for use in found.uses] == chosen
    assert [(meaning.name, meaning.count) for meaning in found.meanings] == [
        (one, chosen.count(one)) for one in glosses
    ]
    assert all(gloss in str(found) and gloss in found.to_html() for gloss in glosses)


@pytest.mark.parametrize("groups", [[r"$\nosuch$ <b>", "_hidden"], [1990, 2000]])
def test_a_users_text_stays_text_on_the_page_in_the_plot_and_in_print(groups, tmp_path):
    found = find(["<script>bank\x1b[2J</script>", "A bank."], groups=groups, glosses=["_a <i>", r"$\nosuch$"])
    assert not any(tag in found.to_html() for tag in ("<script>", "<b>", "<i>")) and "&lt;script&gt;" in found.to_html()
    assert "\x1b" not in str(found) + found.concordance()
    figure = found.plot()
    save_figure(figure, tmp_path / "shares.svg")
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["_a <i>", r"$\nosuch$"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"glosses": ["one"]}, "two or more"),
        ({"glosses": ["one", "one"]}, "each of them once"),
        ({"glosses": "one"}, "a list of definitions"),
        ({"glosses": ["one", "two"], "num_meanings": 2}, "not both"),
        ({"num_meanings": 0}, "1 or more"),
        ({"num_meanings": 21}, "20 different uses"),
    ],
)
def test_meanings_that_cannot_be_found_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        find(**options)


@pytest.mark.parametrize("options", [{}, {"glosses": ["one", "two"]}])
def test_states_that_overflow_are_an_error(options):
    model = tiny_backbone()
    model.model.norm.weight.data.fill_(float("inf"))
    with pytest.raises(ValueError, match="NaN or infinite"):
        acros.find_meanings(model, TOKENIZER, TEXTS[:2], "bank", **options)


@pytest.mark.usefixtures("planted")
def test_the_command_counts_by_a_column_and_writes_a_page(backbone_folder, tmp_path, capsys):
    rows = [f'{1980 + year}-05-01;"{text}"' for year, text in zip(YEARS, TEXTS, strict=True)]
    (tmp_path / "news.csv").write_text("\r\n".join(["Date;Text", "1970-01-01;", *rows]), encoding="utf-8-sig")
    command = ["meanings", backbone_folder, "bank", "--file", tmp_path / "news.csv", "--group_column"]
    output = printed(main, capsys, *command, "date", "--period", "decade", "--html", tmp_path / "bank.html")
    assert "1980s  7 (70%, 40-89)  3 (30%, 11-60)" in output
    assert (tmp_path / "bank.html").read_text(encoding="utf-8").count("<mark>bank</mark>") == len(TEXTS)

    command[1] = "./no-model"
    assert "no column is named 'year'" in refusal(main, capsys, *command, "year")
    assert "is an input" in refusal(main, capsys, *command, "date", "--html", tmp_path / "news.csv")
