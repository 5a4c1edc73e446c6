import json

import pytest
import torch

from acros.evaluation import choices, perplexity, retrieval, xlsum
from acros.evaluation.significance import average, compare
from acros_common.results import Result
from support.plain import plain_sentence_vectors
from support.tiny import sentences, tiny_acros, tiny_backbone

ENGLISH, INDONESIAN = sentences("en"), sentences("id")


def test_retrieval_equals_a_search_over_sentences_read_alone(tokenizer):
    """Shortened copies stand in for translations, so that some are found and some are not."""
    model, sides = tiny_acros(), (ENGLISH, [text[9:] for text in ENGLISH])
    result = retrieval.evaluate(model, tokenizer, list(zip(*sides, strict=True)), resamples=200)
    figures = {name: figure["value"] for name, figure in result.metrics.items()}
    read = [[plain_sentence_vectors(model, torch.tensor(tokenizer.encode(text))) for text in side] for side in sides]
    for index, kind in enumerate(("context", "sense")):
        source, target = (torch.stack([vectors[index] for vectors in side]) for side in read)
        there, back = (((source @ target.T).argmax(axis) == torch.arange(20)).double().mean().item() for axis in (1, 0))
        assert [figures[f"{kind}_r1{way}"] for way in ("_source_to_target", "_target_to_source", "")] == pytest.approx(
            [there, back, (there + back) / 2]
        )
    for name, side in zip(("source", "target"), sides, strict=True):
        expected = perplexity.evaluate(model, tokenizer, side).metrics["model"]["perplexity"]
        assert figures[f"{name}_perplexity"] == pytest.approx(expected, rel=1e-4)
    assert compare(result, result, resamples=10).metrics["target_perplexity"]["first"] == figures["target_perplexity"]


def test_a_plain_decoder_has_no_sense_figures_and_a_copy_counts_as_found(tokenizer):
    pairs = [(text, text) for text in [*ENGLISH[:4], ENGLISH[0]]]
    metrics = retrieval.evaluate(tiny_backbone(), tokenizer, pairs, resamples=0).metrics
    assert metrics["context_r1"] == {"value": 1} and "sense_r1" not in metrics


def test_each_language_counts_alike_whatever_its_size():
    def result(values):
        return Result("retrieval", {}, [{"id": n, "scores": {"r1": value}} for n, value in enumerate(values)])

    figure = average([result([1] * 4), result([0, 1] * 200)]).metrics["r1"]
    half_width = 1.96 * 0.5 / 400**0.5 / 2
    assert figure == pytest.approx({"value": 0.75, "low": 0.75 - half_width, "high": 0.75 + half_width}, abs=0.003)


def log_likelihood(model, tokenizer, prompt, ending):
    ids = torch.tensor(tokenizer.encode(prompt + ending))
    losses = torch.nn.functional.cross_entropy(model(ids[None]).logits[0, :-1], ids[1:], reduction="none")
    return -losses[len(tokenizer.encode(prompt)) - 1 :].sum()


def test_xstorycloze_in_the_publishers_format_is_scored_by_likelihood(tmp_path, tokenizer):
    header = ["InputStoryid", *(f"InputSentence{n}" for n in range(1, 5))]
    header += ["RandomFifthSentenceQuiz1", "RandomFifthSentenceQuiz2", "AnswerRightEnding"]
    rows = [[f"story{n}", *(s[:25].strip() for s in INDONESIAN[n : n + 6]), str(1 + n % 2)] for n in range(8)]
    (tmp_path / "eval.tsv").write_text("\n".join(map("\t".join, [header, *rows])), encoding="utf-8")
    model, questions = tiny_acros(), choices.read_questions(tmp_path / "eval.tsv", "xstorycloze", "ind")
    result = choices.evaluate(model, tokenizer, questions, "xstorycloze", "ind")
    scores = [[log_likelihood(model, tokenizer, " ".join(row[1:5]), f" {end}") for end in row[5:7]] for row in rows]
    expected = [float(int(pair[1] > pair[0]) == n % 2) for n, pair in enumerate(scores)]
    assert [row["scores"]["model"] for row in result.rows] == expected and 0 < sum(expected) < 8


XCOPA = {"premise": "Hujan turun.", "choice1": "Jalan basah.", "choice2": "Jalan kering.", "question": "effect"}
BELEBELE = {"flores_passage": "Hujan turun.", "question": "Apa?", **{f"mc_answer{n}": f"Kata {n}" for n in range(1, 5)}}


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


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("İzmir'de çöp, ÖĞLE.", ["izmir", "de", "çöp", "öğle"]),
        ("नमस्ते दुनिया", ["नमस्ते", "दुनिया"]),
        ("cafe\u0301 3中文", ["café", "3", "中", "文"]),
    ],
)
def test_words_keep_their_letters_in_any_script(text, expected):
    assert xlsum.words(text) == expected


def test_summary_scores():
    articles = [("один два три четыре пять", "один два три")] * 4
    rows = xlsum.score(articles, ["один два три", " ", "два три четыре пять шесть", "да да да да да"]).rows
    assert [list(row["scores"].values()) for row in rows] == [
        pytest.approx(scores) for scores in ([1, 0, 0, 0], [0, 1, 0, 0], [0.5, 0, 0, 0.5], [0, 0, 2 / 3, 0])
    ]
    assert xlsum.score(articles[:1], ["один два три"]).metrics["model"]["chrf++"] == 100


def test_batched_summaries_equal_uncached_ones_and_a_long_article_keeps_its_prompt(tokenizer, monkeypatch):
    monkeypatch.setattr(xlsum, "INPUT_TOKENS", 60)
    model, texts = tiny_acros(), ["Hujan turun.", " ".join(INDONESIAN)]
    rows = xlsum.evaluate(model, tokenizer, [(text, "Hujan.") for text in texts], "id", max_new_tokens=6).rows
    ending = tokenizer.encode("\nRingkasan:")
    for text, row in zip(texts, rows, strict=True):
        ids = torch.tensor([tokenizer.encode(f"Artikel: {text}")[: 60 - len(ending)] + ending])
        alone = model.generate(ids, max_new_tokens=6, use_cache=False)[0, ids.shape[1] :]
        assert row["output"] == tokenizer.decode(alone, skip_special_tokens=True).strip()
