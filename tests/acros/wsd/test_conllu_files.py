import conllu
import pytest

import acros
from acros.cli import main
from support.cli import printed, refusal
from support.tiny import tiny_backbone

ROWS = [
    "1-2 We've _ _ _ _ _ _ _ _",
    "1 We we PRON _ _ 3 nsubj _ _",
    "2 've have AUX _ _ 3 aux _ _",
    "3 called call VERB _ Tense=Past 0 root _ Mine=1",
    "4 geese goose NOUN _ _ 3 obj _ _",
    "5 up up ADP _ _ 3 compound:prt _ SpaceAfter=No",
    "6 . . PUNCT _ _ 3 punct _ _",
]
TREEBANK = "# sent_id = 1\n" + "".join(row.replace(" ", "\t") + "\n" for row in ROWS) + "\n"


def test_conllu_is_read_as_it_is_written(tmp_path, tokenizer, wordnet):
    (tmp_path / "in.conllu").write_text(TREEBANK * 2, encoding="utf-8-sig", newline="\r\n")
    docs = list(acros.read_conllu(tmp_path / "in.conllu"))
    assert [doc.text for doc in docs] == ["We've called geese up."] * 2
    words, _ = acros.tag_senses(tiny_backbone(), tokenizer, docs, wordnet=wordnet)
    assert [(word.lemma, word.particle) for word in words] == [("call up", (19, 21)), ("goose", None)]


def test_tagging_conllu_changes_only_its_last_column(backbone_folder, wordnet, tmp_path, capsys):
    (tmp_path / "in.conllu").write_text(TREEBANK)
    flags = ["wsd", backbone_folder, "--file", tmp_path / "in.conllu", "--wordnet", wordnet, "--output"]
    for _ in range(2):  # The second replaces the first.
        printed(main, capsys, *flags, tmp_path / "out.conllu")
    lines = (tmp_path / "out.conllu").read_text().splitlines()[1:]
    assert [line.split("\t")[:9] for line in lines] == [line.split("\t")[:9] for line in TREEBANK.splitlines()]
    assert lines[4].endswith("Mine=1|Sense=call_up%2:32:00::|SenseConfidence=0.87")
    assert lines[6].endswith("SpaceAfter=No|SenseOf=3")

    (tmp_path / "other.conllu").write_text(TREEBANK)
    assert "other.conllu" in refusal(main, capsys, *flags, tmp_path / "other.conllu")


def test_raw_text_becomes_conllu_or_counts(backbone_folder, wordnet, tmp_path, capsys):
    (tmp_path / "in.txt").write_text("We saw two  geese. They left the goose.\n")
    flags = ["wsd", backbone_folder, "--file", tmp_path / "in.txt", "--wordnet", wordnet, "--format"]
    first, second = conllu.parse(printed(main, capsys, *flags, "conllu"))
    assert (first.metadata["text"], second.metadata["text"]) == ("We saw two geese.", "They left the goose.")
    assert first[3]["misc"] == {"SpaceAfter": "No", "Sense": "goose%1:05:00::", "SenseConfidence": "1.00"}
    assert (
        printed(main, capsys, *flags, "counts").splitlines()[1] == "goose,noun,goose%1:05:00::,a large water bird,2.0,2"
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TREEBANK.replace("\t", " "), "line 2: CoNLL-U has ten columns"),
        (TREEBANK[:-1] * 2, "blank line may be missing"),
        (TREEBANK.replace("3\tobj", "9\tobj"), "a head is none"),
        (TREEBANK.replace("NOUN", "NN"), "line 2"),
        ("# nothing\n", "no sentences"),
    ],
)
def test_a_broken_file_is_refused_before_the_model_loads(text, message, tmp_path, capsys):
    (tmp_path / "in.conllu").write_text(text)
    assert message in refusal(main, capsys, "wsd", "unused", "--file", tmp_path / "in.conllu")
