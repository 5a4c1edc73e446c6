"""XCOPA, XStoryCloze and Belebele, zero-shot, with lm-eval's own prompts and scoring."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros_common.data.tables import Source, read_columns
from acros_common.extras import require
from acros_common.json_types import JsonObject
from acros_common.languages import language_code
from acros_common.results import Result

if TYPE_CHECKING:
    from lm_eval.tasks import TaskManager


class QuestionLayout(NamedTuple):
    """Where a data set keeps its questions, and in which columns."""

    split: str
    text_columns: Sequence[tuple[str, ...]]  # Each column's names: lm-eval's, then the publisher's.
    answer_column: str
    answers: Sequence[int | str]  # In the type that lm-eval expects.


LAYOUTS = {
    "xcopa": QuestionLayout(
        split="test",
        text_columns=[("premise",), ("choice1",), ("choice2",), ("question",)],
        answer_column="label",
        answers=(0, 1),
    ),
    "xstorycloze": QuestionLayout(
        split="eval",
        text_columns=[
            ("input_sentence_1",),
            ("input_sentence_2",),
            ("input_sentence_3",),
            ("input_sentence_4",),
            ("sentence_quiz1", "RandomFifthSentenceQuiz1"),
            ("sentence_quiz2", "RandomFifthSentenceQuiz2"),
        ],
        answer_column="answer_right_ending",
        answers=(1, 2),
    ),
    "belebele": QuestionLayout(
        split="test",
        text_columns=[
            ("flores_passage",),
            ("question",),
            ("mc_answer1",),
            ("mc_answer2",),
            ("mc_answer3",),
            ("mc_answer4",),
        ],
        answer_column="correct_answer_num",
        answers=("1", "2", "3", "4"),
    ),
}


def read_questions(source: Source, task: str, language: str, **options: Any) -> list[JsonObject]:
    """Return the questions of `task` in `language`, with lm-eval's column names.

    `source` is the publisher's file, a list of records, or a Hub dataset with lm-eval's configuration and split.
    `options` are a table's `encoding` and `delimiter`.
    """
    layout = LAYOUTS[task]
    config_name = _lm_eval_name(_task_manager(task), task, language).removeprefix(f"{task}_")
    columns = [*layout.text_columns, (layout.answer_column,)]
    text_names = [names[0] for names in layout.text_columns]
    answers = {str(answer): answer for answer in layout.answers}

    questions = []
    for line, (*texts, answer) in read_columns(source, columns, layout.split, config_name, **options):
        question = dict(zip(text_names, texts, strict=True))
        if str(answer) not in answers:
            raise ValueError(
                f"{source}, row {line}: {layout.answer_column} is {answer!r}; use one of {', '.join(answers)}"
            )
        if not all(isinstance(text, str) and text.strip() for text in texts):
            raise ValueError(f"{source}, row {line}: a question needs text in each of {', '.join(text_names)}")
        if task == "xcopa" and question["question"] not in ("cause", "effect"):
            raise ValueError(f"{source}, row {line}: question is {question['question']!r}; use cause or effect")
        questions.append({**question, layout.answer_column: answers[str(answer)]})
    return questions


def evaluate(
    model: PreTrainedModel,
    tokenizer: PreTrainedTokenizerBase,
    questions: Sequence[JsonObject],
    task: str,
    language: str,
    batch_size: int = 4,
) -> Result:
    """Return the accuracy on `questions`, with lm-eval's standard error, beside chance.

    Example:
        >>> questions = read_questions("test.id.jsonl", "xcopa", "id")
        >>> evaluate(model, tokenizer, questions, "xcopa", "id").metrics["model"]["accuracy"]
    """
    from datasets import Dataset, DatasetDict

    layout = LAYOUTS[task]
    manager = _task_manager(task)
    name = _lm_eval_name(manager, task, language)
    table = Dataset.from_list(list(questions))
    splits = DatasetDict(dict.fromkeys(("train", "validation", layout.split), table))  # Zero-shot reads only one.
    # Only a group's member can override part of a known task.
    member = {"task": name, "custom_dataset": lambda **_: splits}
    loaded_tasks = manager.load([{"group": "acros", "task": [member]}])

    wrapped_model = require("lm_eval.models.huggingface", "downstream").HFLM(
        pretrained=model, tokenizer=tokenizer, backend="causal", batch_size=batch_size
    )
    report = require("lm_eval.evaluator", "downstream").evaluate(wrapped_model, loaded_tasks)

    (reported_name,) = report["samples"]
    samples = report["samples"][reported_name]
    rows: list[JsonObject] = [{"id": sample["doc_id"], "scores": {"model": float(sample["acc"])}} for sample in samples]
    metrics = {
        "model": {
            "accuracy": statistics.fmean(row["scores"]["model"] for row in rows),
            "stderr": report["results"][reported_name]["acc_stderr,none"],
        },
        "chance": {"accuracy": 1 / len(layout.answers)},
    }
    return Result(task, metrics, rows, {"lm_eval_task": name})


def _task_manager(task: str) -> "TaskManager":
    """Return a manager that knows the languages of `task` alone, since indexing all of lm-eval is slow."""
    tasks = require("lm_eval.tasks", "downstream")
    folder = Path(str(tasks.__file__)).with_name(task)
    return tasks.TaskManager(include_path=str(folder), include_defaults=False)


def _lm_eval_name(manager: "TaskManager", task: str, language: str) -> str:
    """Return lm-eval's name for `task` in `language`, such as "belebele_ind_Latn"."""
    known = {language_code(name.removeprefix(f"{task}_")): name for name in manager.all_subtasks}
    code = language_code(language)
    if code not in known:
        raise ValueError(f"{task} has no language {language!r}; use one of {', '.join(sorted(known))}")
    return known[code]
