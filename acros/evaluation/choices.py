"""XCOPA, XStoryCloze and Belebele, zero-shot, with lm-eval's own prompts and scoring."""

import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from acros_common.data.records import read_columns
from acros_common.extras import require
from acros_common.languages import language_code
from acros_common.results import Result


class Layout(NamedTuple):
    split: str
    texts: tuple[tuple[str, ...], ...]  # Each column's names: lm-eval's, then the publisher's.
    answer: str
    answers: tuple[Any, ...]  # In the type that lm-eval expects


LAYOUTS = {
    "xcopa": Layout("test", (("premise",), ("choice1",), ("choice2",), ("question",)), "label", (0, 1)),
    "xstorycloze": Layout(
        "eval",
        (
            *((f"input_sentence_{n}",) for n in range(1, 5)),
            *((f"sentence_quiz{n}", f"RandomFifthSentenceQuiz{n}") for n in (1, 2)),
        ),
        "answer_right_ending",
        (1, 2),
    ),
    "belebele": Layout(
        "test",
        (("flores_passage",), ("question",), *((f"mc_answer{n}",) for n in range(1, 5))),
        "correct_answer_num",
        ("1", "2", "3", "4"),
    ),
}


def read_questions(source: Any, task: str, language: str, **options: Any) -> list[dict[str, Any]]:
    """From the publisher's file, or from a Hub dataset with lm-eval's configuration and split."""
    layout, questions = LAYOUTS[task], []
    answers = {str(answer): answer for answer in layout.answers}
    config_name = _find_task(task, language)[1].removeprefix(f"{task}_")
    for line, (*texts, answer) in read_columns(
        source, [*layout.texts, (layout.answer,)], layout.split, config_name, **options
    ):
        question = {names[0]: text for names, text in zip(layout.texts, texts, strict=True)}
        if str(answer) not in answers:
            raise ValueError(f"{source}, row {line}: {layout.answer} is {answer!r}; use one of {', '.join(answers)}")
        if not all(isinstance(text, str) and text.strip() for text in texts):
            raise ValueError(f"{source}, row {line}: a question needs text in each of {', '.join(question)}")
        if task == "xcopa" and question["question"] not in ("cause", "effect"):
            raise ValueError(f"{source}, row {line}: question is {question['question']!r}; use cause or effect")
        questions.append({**question, layout.answer: answers[str(answer)]})
    return questions


def evaluate(
    model: Any, tokenizer: Any, questions: Sequence[dict[str, Any]], task: str, language: str, batch_size: int = 4
) -> Result:
    """Accuracy, with lm-eval's standard error, beside chance."""
    from datasets import Dataset, DatasetDict

    (manager, name), table = _find_task(task, language), Dataset.from_list(list(questions))
    splits = DatasetDict(dict.fromkeys(("train", "validation", LAYOUTS[task].split), table))  # Zero-shot reads one.
    # Only a group's member can override part of a known task.
    tasks = manager.load([{"group": "acros", "task": [{"task": name, "custom_dataset": lambda **_: splits}]}])
    wrapped = require("lm_eval.models.huggingface", "downstream").HFLM(
        pretrained=model, tokenizer=tokenizer, backend="causal", batch_size=batch_size
    )
    report = require("lm_eval.evaluator", "downstream").evaluate(wrapped, tasks)
    ((member, samples),) = report["samples"].items()
    figures = report["results"][member]
    rows: list[dict[str, Any]] = [
        {"id": sample["doc_id"], "scores": {"model": float(sample["acc"])}} for sample in samples
    ]
    metrics = {
        "model": {
            "accuracy": statistics.fmean(row["scores"]["model"] for row in rows),
            "stderr": figures["acc_stderr,none"],
        },
        "chance": {"accuracy": 1 / len(LAYOUTS[task].answers)},
    }
    return Result(task, metrics, rows, {"lm_eval_task": name})


def _find_task(task: str, language: str) -> tuple[Any, str]:
    """A task manager that knows this family alone, since indexing all of lm-eval is slow; and the task's name."""
    tasks = require("lm_eval.tasks", "downstream")
    manager = tasks.TaskManager(include_path=str(Path(tasks.__file__).with_name(task)), include_defaults=False)
    known = {language_code(name.removeprefix(f"{task}_")): name for name in manager.all_subtasks}
    if (code := language_code(language)) not in known:
        raise ValueError(f"{task} has no language {language!r}; use one of {', '.join(sorted(known))}")
    return manager, known[code]
