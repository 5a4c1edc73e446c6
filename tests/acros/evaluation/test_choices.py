import json

import pytest
import torch
import torch.nn.functional as F

from acros.evaluation import (
    choices,
)
from support.tiny import sentences, tiny_acros

INDONESIAN = sentences("id")
XCOPA = {"premise": "Hujan turun.", "choice1": "Jalan basah.", "choice2": "Jalan kering.", "question": "effect"}
BELEBELE = {"flores_passage": "Hujan turun.", "question": "Apa?", **{f"mc_answer{n}": f"Kata {n}" for n in range(1, 5)}}


def log_likelihood(model, tokenizer, prompt, ending):
    ids = torch.tensor(tokenizer.encode(prompt + ending))
    losses = F.cross_entropy(model(ids[None]).logits[0, :-1], ids[1:], reduction="none")
    return -losses[len(tokenizer.encode(prompt)) - 1 :].sum()


def test_xstorycloze_in_the_publishers_format_is_scored_by_likelihood(tmp_path, tokenizer):
    model = tiny_acros()
    header = ["InputStoryid", *(f"InputSentence{n}" for n in range(1, 5))]
    header += ["RandomFifthSentenceQuiz1", "RandomFifthSentenceQuiz2", "AnswerRightEnding"]
    lines = ["\t".join(header)]
    expected = []
    for number in range(8):
        story = [sentence[:25].strip() for sentence in INDONESIAN[number : number + 6]]
        answer = 1 + number % 2
        lines.append("\t".join([f"story{number}", *story, str(answer)]))
        first, second = [log_likelihood(model, tokenizer, " ".join(story[:4]), f" {ending}") for ending in story[4:]]
        likelier = 2 if second > first else 1
        expected.append(float(likelier == answer))
    (tmp_path / "eval.tsv").write_text("\n".join(lines), encoding="utf-8")

    questions = choices.read_questions(tmp_path / "eval.tsv", "xstorycloze", "ind")
    result = choices.evaluate(model, tokenizer, questions, "xstorycloze", "ind")
    assert [row["scores"]["model"] for row in result.rows] == expected
    assert 0 < sum(expected) < 8


@pytest.mark.parametrize(
    ("task", "records"),
    [
        ("xcopa", [{**XCOPA, "label": n} for n in range(2)]),
        ("belebele", [{**BELEBELE, "correct_answer_num": n} for n in range(1, 5)]),
    ],
)
def test_one_question_under_every_answer_is_right_once(tmp_path, tokenizer, task, records):
    (tmp_path / "test.jsonl").write_text("\n".join(map(json.dumps, records)))
    questions = choices.read_questions(tmp_path / "test.jsonl", task, "id")
    metrics = choices.evaluate(tiny_acros(), tokenizer, questions, task, "id").metrics
    assert metrics["model"]["accuracy"] == metrics["chance"]["accuracy"] == 1 / len(records)


def test_a_bad_question_or_language_is_refused():
    with pytest.raises(ValueError, match="row 1: label is 2; use one of 0, 1"):
        choices.read_questions([{**XCOPA, "label": 2}], "xcopa", "id")
    with pytest.raises(ValueError, match="no language 'de'; use one of et"):
        choices.read_questions([], "xcopa", "de")
