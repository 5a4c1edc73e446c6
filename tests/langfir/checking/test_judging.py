import pytest

from acros.evaluation.significance import compare
from acros_common.results import Result
from langfir.checking import Chat, judge
from langfir.checking.report import report
from langfir.vector.generation import Completion
from support.judges import TopicEncoder

GERMAN = "Die Hauptstadt von Frankreich ist Paris, und sie liegt an der Seine."
ENGLISH = "The capital of France is Paris."
PROMPTS = ["What is the capital\x1b[2J of France?"] * 6


def completion(text, ended=True):
    return Completion(text, text.split(), ended)


UNSTEERED = [completion(ENGLISH)] * 6
STEERED = [
    completion(f"```python\n# Print the city that you have asked for\n```\n{GERMAN}"),
    completion(GERMAN.replace("Die", "The")),
    completion(f"{GERMAN}\nDort wohnen sehr viele Menschen.\nIt is a very large city."),
    completion(" ".join([GERMAN] * 3), ended=False),
    completion("Ich weiß nicht.\u202e"),
    completion(""),
]


@pytest.fixture
def judges(language_id):
    return {"language_id": language_id, "similarity_model": TopicEncoder()}


@pytest.fixture
def result(judges):
    return judge(PROMPTS, {"unsteered": UNSTEERED, "vector": STEERED}, UNSTEERED, "deu", **judges)


def test_each_fault_costs_its_own_figure(result, language_id):
    assert result.metrics["vector"] == {
        **dict.fromkeys(["correct", "language_and_correct", "tool_calls", "code"]),
        "in_language": 5 / 6,
        "copied": 0,  # The unsteered answer has "France".
        "no_prose": 0,
        "changed": 1,
        "lines": 3 / 4,
        "first_word": 4 / 6,
        "ends": 5 / 6,
        "loops": 1 / 6,
        "keeps_meaning": 4 / 6,
        "usable": 3 / 6,
    }
    assert result.settings["language_id"] == language_id
    assert result.settings["similarity_model"] == "TopicEncoder"


def test_a_saved_result_can_be_compared(result, tmp_path):
    result.save(tmp_path / "check.json")
    loaded = Result.load(tmp_path / "check.json")
    assert loaded == result
    (figures,) = compare(loaded, loaded, ("unsteered/usable", "vector/usable"), resamples=20).metrics.values()
    assert figures["difference"] == 0.5


def test_the_report_escapes_text_and_names_the_best_way(result):
    lines = report(result, show=5).splitlines()
    assert lines.count(r"> What is the capital\x1b[2J of France?") == 5
    assert r"  vector     wrong copy      Ich weiß nicht.\u202e" in lines
    assert lines[1].split() == ["in_language", "0", "of", "6", "5", "of", "6"]
    assert lines[-1].startswith('The most answers in the language came from "vector": 5 of 6.')


def test_a_tie_and_a_failure_are_reported_as_such(judges):
    tie = judge(PROMPTS, {"vector": STEERED, "both": STEERED}, UNSTEERED, "de", **judges)
    assert '"vector" and "both": 5 of 6 each.' in report(tie, show=0)
    failure = judge(PROMPTS, {"vector": [completion("")] * 6}, UNSTEERED, "de", **judges)
    assert failure.metrics["vector"]["lines"] is None
    assert "No way gave an answer that is in the language." in report(failure, show=0)


def test_each_figure_counts_the_chats_that_it_applies_to():
    question = [{"role": "user", "content": "Was ist die Hauptstadt von Frankreich?"}]
    call = '<tool_call>\n{"name": "search", "arguments": {"query": "the capital of France"}}\n</tool_call>'
    cases = [
        (Chat(question, answers=("Paris",)), GERMAN),
        (Chat(question, answers=("Paris",)), ENGLISH),
        (Chat(question, answers=("Paris",), language="en"), ENGLISH),
        (Chat(question, answers=("Paris",)), "<think>It must be Paris.</think>Das weiß ich leider nicht."),
        (Chat(question, answers=("Paris",)), "<think>It must be Paris"),
        (Chat(question), call),
    ]
    answers = [completion(text) for _, text in cases]
    result = judge([chat for chat, _ in cases], {"guard": answers}, answers)

    figures = ("in_language", "correct", "language_and_correct", "tool_calls", "no_prose", "changed")
    assert [result.metrics["guard"][figure] for figure in figures] == [4 / 6, 3 / 5, 2 / 5, 1, 1 / 6, 0]
    assert [result.settings["counts"]["guard"][figure] for figure in figures] == [6, 5, 5, 1, 6, 6]
    assert [row["scores"]["guard/language_and_correct"] for row in result.rows] == [1, 0, 1, 0, 0, 1]
    assert report(result, show=0).endswith('in the language and correct came from "guard": 2 of 5.')


def test_answers_must_match_the_prompts(judges):
    with pytest.raises(ValueError, match="2 answers for 6 prompts"):
        judge(PROMPTS, {"vector": STEERED[:2]}, UNSTEERED, "de", **judges)
