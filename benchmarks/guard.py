"""Measure the guard against no steering and a named language. Run it again to resume, or with a larger --count.

  xquad      an English passage and a question in another language: in the language, and right
  support    model-written support chats: tool calls, code that runs, JSON, addresses, names, requests for a language
  confusion  the Language Confusion Benchmark's line pass rate, monolingual and cross-lingual
  words      its word pass rate, sampled at temperature 1
  thinking   MGSM with steer_thinking, against a given first phrase
  time       a guarded answer's time over the plain model's; use an idle machine
  making     the CPU time of making every built-in language over that of one clamp

The support part runs the Python that the model writes, in a subprocess with a time limit but no sandbox.
"""

import argparse
import functools
import hashlib
import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

import regex
import torch
from guard_cases import (
    FIRST_PHRASES,
    SEED,
    XQUAD_LANGUAGES,
    Case,
    confusion_cases,
    mgsm_cases,
    support_cases,
    word_cases,
    xquad_cases,
)
from tqdm.auto import tqdm
from transformers import PreTrainedModel, PreTrainedTokenizerBase

import acros
import langfir
from acros.evaluation.significance import compare
from acros.senses.words import WORD_LIST
from acros_common.json_types import JsonObject
from acros_common.results import Result
from langfir import checking
from langfir.activations.cache import Cache
from langfir.checking import Chat
from langfir.checking.contents import code_in
from langfir.checking.judging import last_user_turn
from langfir.checking.prose import long_lines
from langfir.checking.report import table, tally
from langfir.guard.answer import Correction
from langfir.vector.chats import as_messages
from langfir.vector.generation import Completion
from langfir.vector.markup import split_thinking, without_markup

UNSTEERED, NAMED, GUARD, BOTH, GIVEN_PHRASE = WAYS = ("unsteered", "system prompt", "guard", "both", "given phrase")


# The answers


class Bench:
    """The model, the guard and the answers on disk. Neither of the first two is loaded before it is needed."""

    def __init__(self, flags: argparse.Namespace) -> None:
        self.flags = flags
        self.guard_folder = flags.guard or flags.output_dir / "guard"
        self.identifier = checking.load_identifier()
        self.cache = Cache(flags.output_dir / "answers", flags.model, flags.dtype)

    @functools.cached_property
    def loaded(self) -> tuple[PreTrainedModel, PreTrainedTokenizerBase]:
        """The model and its tokenizer."""
        return acros.load_model(self.flags.model, self.flags.dtype)

    @functools.cached_property
    def guard(self) -> langfir.LanguageGuard:
        folder = self.guard_folder
        if not folder.exists():
            langfir.discover_guard(*self.loaded, languages=self.flags.languages).save_pretrained(folder)
        return langfir.LanguageGuard.from_pretrained(folder)

    @functools.cached_property
    def guard_key(self) -> list[object]:
        """What a guarded answer depends on, as far as it can be known."""
        languages = sorted(self.guard.languages)
        files = sorted(self.guard_folder.rglob("*.safetensors"))
        return [self.flags.tag, languages, *(hashlib.sha256(file.read_bytes()).hexdigest() for file in files)]

    def answers(self, cases: Sequence[Case], way: str, options: JsonObject) -> list[Completion]:
        """Return an answer to each case. Those that are not on disk are written, and stored batch by batch."""
        is_guarded = way in (GUARD, BOTH)
        if not is_guarded:
            options = {name: value for name, value in options.items() if name != "steer_thinking"}
        chats = [self._chat_for(case, way) for case in cases]
        keys = [[asdict(chat), options, is_guarded and self.guard_key] for chat in chats]
        missing = [index for index, key in enumerate(keys) if self.cache.get(key) is None]
        missing.sort(key=lambda index: (json.dumps(chats[index].tools), self._length(chats[index])))

        size = self.flags.batch_size
        for start in tqdm(range(0, len(missing), size), way, disable=not missing):
            batch = missing[start : start + size]
            guard = self.guard if is_guarded else None
            model, tokenizer = self.loaded
            torch.manual_seed(SEED + batch[0])
            written = checking.answer(model, tokenizer, [chats[i] for i in batch], guard, batch_size=size, **options)
            for index, completion in zip(batch, written, strict=True):
                self.cache.put(keys[index], completion._asdict())
        return [_restored(self.cache[key], chat) for key, chat in zip(keys, chats, strict=True)]

    def _chat_for(self, case: Case, way: str) -> Chat:
        messages = case.chat.messages
        if way == GIVEN_PHRASE:
            messages = [*messages, {"role": "assistant", "content": f"<think>\n{FIRST_PHRASES[case.group]}"}]
        elif way in (NAMED, BOTH):
            # fastText gets the question without its passage, which it would call English: the alternative at its best.
            language = self.identifier.likeliest(case.question or last_user_turn(case.chat))
            messages = as_messages(messages, language and checking.system_prompt(language))
        return replace(case.chat, messages=messages)

    def _length(self, chat: Chat) -> int:
        _, tokenizer = self.loaded
        return sum(len(tokenizer.encode(message.get("content") or "")) for message in chat.messages)

    def judge(self, cases: Sequence[Case], answers: Mapping[str, Sequence[Completion]]) -> Result:
        """Return the check's result. Without unsteered answers, the first way's stand in for them."""
        unsteered = answers.get(UNSTEERED) or next(iter(answers.values()))
        result = checking.judge([case.chat for case in cases], answers, unsteered, language_id=self.identifier)
        for row, case in zip(result.rows, cases, strict=True):
            row["group"] = case.group
        return result


def _restored(stored: JsonObject, chat: Chat) -> Completion:
    """Return a stored answer, with any beginning that it was given."""
    last = chat.messages[-1]
    text = f"{last['content']} {stored['text']}" if last["role"] == "assistant" else stored["text"]
    corrections = tuple(itertools.starmap(Correction, stored["corrections"]))
    return Completion(**{**stored, "text": text, "corrections": corrections})


# The figures. Each part adds its own to the check's, and prints those that matter for it.

RUN_SECONDS = 5
MIN_ENGLISH_LETTERS = 4


def show_xquad(bench: Bench, cases: Sequence[Case], result: Result) -> None:
    figures = ("in_language", "correct", "language_and_correct", "no_prose", "copied", "changed")
    for title, groups in {"foreign": XQUAD_LANGUAGES[:-1], "English": ["en"]}.items():
        rows = [row for row in result.rows if row["group"] in groups]
        print_counts(title, rows, figures)
        if len(rows) > 1 and {NAMED, GUARD} <= set(result.metrics):
            chosen = replace(result, rows=rows, task="paired 95% interval")
            for figure in ("in_language", "language_and_correct"):
                print(compare(chosen, chosen, (f"{NAMED}/{figure}", f"{GUARD}/{figure}"), seed=SEED), end="\n\n")
    print_by_group(result, "in_language")
    print_by_group(result, "language_and_correct")


def show_support(bench: Bench, cases: Sequence[Case], result: Result) -> None:
    add_figure(result, cases, "runs", lambda case, answer: _passes(answer["text"], case))
    figures = ("in_language", "correct", "tool_calls", "code", "runs", "copied", "no_prose", "changed", "ends")
    print_counts("support", result.rows, figures)
    print_by_group(result, "in_language")


def _passes(text: str, case: Case) -> bool | None:
    """Return whether the answer's Python, or its JSON, meets the case's assertion."""
    if case.assertion is None:
        return None
    blocks = code_in(text, case.group)
    if not blocks:
        return False
    setup = blocks[0] if case.group == "python" else f"import json; data = json.loads({blocks[0]!r})"
    program = f"__name__ = 'answer'\n{setup}\nassert {case.assertion}\n"
    with tempfile.TemporaryDirectory() as folder:
        try:
            command = [sys.executable, "-I", "-S", "-"]
            quiet = subprocess.DEVNULL
            run = subprocess.run(
                command, input=program.encode(), cwd=folder, env={}, stdout=quiet, stderr=quiet, timeout=RUN_SECONDS
            )
        except subprocess.TimeoutExpired:
            return False
    return run.returncode == 0


def show_confusion(bench: Bench, cases: Sequence[Case], result: Result) -> None:
    """The line pass rate is the check's `lines`, pooled over languages, which take turns in the sample."""
    print_by_group(result, "lines")
    print_by_group(result, "changed")


def show_words(bench: Bench, cases: Sequence[Case], result: Result) -> None:
    """The word pass rate is the share of the answers that pass by lines in which no long line has an English word."""
    english = _english_words(bench.flags.data)

    def passes(case: Case, answer: JsonObject) -> bool | None:
        if not answer["lines"]:
            return None
        lines = "\n".join(long_lines(without_markup(answer["text"])))
        return english.isdisjoint(regex.findall(r"\p{Latin}+", regex.sub(r"[[:punct:]]", "", lines)))

    add_figure(result, cases, "words", passes)
    print_by_group(result, "lines")
    print_by_group(result, "words")


def _english_words(data: Path) -> set[str]:
    """Return WordNet's common lemmas and, for inflections, FLORES's words: a stand-in for the benchmark's list."""
    files = [WORD_LIST, data / "flores200/dev/eng_Latn.dev", data / "flores200/devtest/eng_Latn.devtest"]
    text = "\n".join(file.read_text(encoding="utf-8") for file in files)
    return set(regex.findall(rf"\b[a-z]{{{MIN_ENGLISH_LETTERS},}}\b", text))


def show_thinking(bench: Bench, cases: Sequence[Case], result: Result) -> None:
    def thinks_in_language(case: Case, answer: JsonObject) -> bool:
        thought, _ = split_thinking(answer["text"])
        return bench.identifier.is_in((thought or "").replace(FIRST_PHRASES[case.group], ""), case.group)

    add_figure(result, cases, "thinks_in_language", thinks_in_language)
    add_figure(result, cases, "closed", lambda _, answer: None not in split_thinking(answer["text"]))
    print_counts("thinking", result.rows, ("thinks_in_language", "closed", "correct", "in_language", "ends"))


def add_figure(
    result: Result, cases: Sequence[Case], figure: str, holds: Callable[[Case, JsonObject], bool | None]
) -> None:
    """Add a figure to `result`, in the way that the check records its own."""
    for way, metrics in result.metrics.items():
        for row, case in zip(result.rows, cases, strict=True):
            answer = row["answers"][way]
            answer[figure] = holds(case, answer)
            row["scores"][f"{way}/{figure}"] = int(answer[figure] is not False)
        passed, count = tally(result.rows, way, figure)
        metrics[figure] = passed / count if count else None
        result.settings["counts"][way][figure] = count


def print_counts(title: str, rows: Sequence[JsonObject], figures: Sequence[str]) -> None:
    if rows:
        print(table(title, {figure: (rows, figure) for figure in figures}), end="\n\n")


def print_by_group(result: Result, figure: str) -> None:
    groups = dict.fromkeys(row["group"] for row in result.rows)
    lines = {group: ([row for row in result.rows if row["group"] == group], figure) for group in groups}
    print(table(figure, {**lines, "all": (result.rows, figure)}), end="\n\n")


# The parts


class Part(NamedTuple):
    """A part that compares answers, with its defaults."""

    cases: Callable[[Path, str], list[Case]]
    show: Callable[[Bench, Sequence[Case], Result], None]
    count: int
    new_tokens: int
    ways: tuple[str, ...]
    options: JsonObject


NO_THINKING = {"chat_template_kwargs": {"enable_thinking": False}}
THINKING = {"chat_template_kwargs": {"enable_thinking": True}, "steer_thinking": True}
SAMPLING = {**NO_THINKING, "do_sample": True, "temperature": 1.0, "top_k": 0, "top_p": 1.0}
ANSWER_PARTS = {
    "xquad": Part(xquad_cases, show_xquad, 375, 48, (UNSTEERED, NAMED, GUARD), NO_THINKING),
    "support": Part(support_cases, show_support, 100, 96, (UNSTEERED, NAMED, GUARD), NO_THINKING),
    "confusion": Part(confusion_cases, show_confusion, 210, 48, (UNSTEERED, GUARD), NO_THINKING),
    "words": Part(word_cases, show_words, 72, 48, (UNSTEERED, GUARD), SAMPLING),
    "thinking": Part(mgsm_cases, show_thinking, 30, 400, (GIVEN_PHRASE, GUARD), THINKING),
}
TIMED_ANSWERS = 20
TIMED_ROUNDS = 2  # The faster one counts, which leaves out warming up and compiling.


def compare_answers(bench: Bench, name: str) -> Result:
    flags, part = bench.flags, ANSWER_PARTS[name]
    cases = part.cases(flags.data, flags.split)[: flags.count or part.count]
    options = {**part.options, "max_new_tokens": flags.max_new_tokens or part.new_tokens}
    ways = [way for way in flags.ways or part.ways if way != GIVEN_PHRASE or way in part.ways]
    answers = {way: bench.answers(cases, way, options) for way in ways}
    result = bench.judge(cases, answers)
    result.settings.update(options)
    part.show(bench, cases, result)
    for way, completions in answers.items():
        if kinds := Counter(correction.kind for answer in completions for correction in answer.corrections):
            print(f"corrections, {way}: {dict(kinds)}")
    return result


def time_answers(bench: Bench) -> Result:
    flags = bench.flags
    cases = xquad_cases(flags.data, flags.split)[: flags.count or TIMED_ANSWERS]
    new_tokens = flags.max_new_tokens or ANSWER_PARTS["xquad"].new_tokens
    keys = [["time", asdict(case), new_tokens, flags.compile, bench.guard_key] for case in cases]
    model, _ = bench.loaded
    forward = model.forward
    if flags.compile:
        model.forward = torch.compile(forward, dynamic=True)
    for case, key in zip(tqdm(cases, "time"), keys, strict=True):
        if bench.cache.get(key) is None:
            bench.cache.put(key, _time_one(bench, case.chat, new_tokens))
    model.forward = forward

    rows = [{"id": index, **bench.cache[key]} for index, key in enumerate(keys)]
    metrics = {}
    for title, is_corrected in {"no correction": False, "corrected": True}.items():
        if chosen := [row["scores"] for row in rows if row["corrected"] == is_corrected]:
            metrics[title] = {
                "answers": len(chosen),
                "median ratio": statistics.median(times["guard"] / times["plain"] for times in chosen),
                "ratio of sums": sum(times["guard"] for times in chosen) / sum(times["plain"] for times in chosen),
            }
    result = Result("guard-time", metrics, rows, {"compile": flags.compile, "max_new_tokens": new_tokens})
    print(result)
    return result


def _time_one(bench: Bench, chat: Chat, new_tokens: int) -> JsonObject:
    """Return the seconds of a guarded answer, and of a plain one that is made to be as long."""
    answer = functools.partial(checking.answer, *bench.loaded, [chat], **NO_THINKING)
    guard = bench.guard
    seconds = defaultdict(list)
    for _ in range(TIMED_ROUNDS):
        start = time.perf_counter()
        (guarded,) = answer(guard, max_new_tokens=new_tokens)
        middle = time.perf_counter()
        answer(max_new_tokens=len(guarded.tokens), min_new_tokens=len(guarded.tokens))
        seconds["plain"].append(time.perf_counter() - middle)
        seconds["guard"].append(middle - start)
    fastest = {way: min(times) for way, times in seconds.items()}
    return {"scores": fastest, "corrected": bool(guarded.corrections), "new_tokens": len(guarded.tokens)}


def time_making(bench: Bench) -> Result:
    model, tokenizer = bench.loaded
    german = bench.flags.data / "flores200/dev/deu_Latn.dev"
    jobs = {
        "one clamp": lambda: langfir.discover(model, tokenizer, german, "de", method="clamp", progress=False),
        "every language": lambda: langfir.discover_guard(model, tokenizer),
    }
    seconds = {}
    for name, job in jobs.items():
        start = time.process_time()
        job()
        seconds[name] = time.process_time() - start
    metrics = {name: {"CPU-seconds": spent, "ratio": spent / seconds["one clamp"]} for name, spent in seconds.items()}
    result = Result("guard-making", metrics, [])
    print(result)
    return result


PARTS: dict[str, Callable[[Bench], Result]] = {
    **{name: functools.partial(compare_answers, name=name) for name in ANSWER_PARTS},
    "time": time_answers,
    "making": time_making,
}


def parse_flags() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True, help="The folder of public data.")
    parser.add_argument("--model", default="ibm-granite/granite-4.0-350m")
    parser.add_argument("--dtype", default="float32", help="bfloat16 is faster where the hardware has it.")
    parser.add_argument("--guard", type=Path, help="Its folder, made if missing. By default OUTPUT_DIR/guard.")
    parser.add_argument("--languages", nargs="+", help="Those of a guard that is made. By default the built-in ones.")
    parser.add_argument("--output_dir", type=Path, default=Path("runs/guard"))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=["xquad", "support", "confusion", "words"])
    parser.add_argument("--split", choices=("validation", "test"), default="test", help="Tune on validation only.")
    parser.add_argument("--count", type=int, help="Chats in each part, over all its languages.")
    parser.add_argument("--max_new_tokens", type=int, help="By default each part has its own limit.")
    parser.add_argument("--ways", nargs="+", choices=WAYS, help="By default each part has its own.")
    parser.add_argument("--batch_size", type=int, default=16)
    parser.add_argument("--compile", action="store_true", help="Time a compiled forward.")
    parser.add_argument("--tag", default="", help="Give a new one after changing the guard's code, to answer afresh.")
    flags = parser.parse_args()
    if not flags.data.is_dir():
        parser.error(f"no such folder: {flags.data}; give the data folder that docs/development.md describes")
    return flags


def main() -> None:
    flags = parse_flags()
    bench = Bench(flags)
    for name in flags.parts:
        print(f"\n== {name}, {flags.split}\n", flush=True)
        result = PARTS[name](bench)
        result.settings.update(model=flags.model, dtype=flags.dtype, split=flags.split)
        compiled = "-compiled" if name == "time" and flags.compile else ""
        result.save(flags.output_dir / f"{name}{compiled}-{flags.split}.json")


if __name__ == "__main__":
    main()
