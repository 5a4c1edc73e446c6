"""`acros eval`, and the two commands that read its results: `acros compare` and `acros average`.

`TASKS` says how each task reads its data, and which flags reach its `evaluate`.
"""

import itertools
import random
import reprlib
import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from acros.cli.wsd import WORDNET
from acros.evaluation import (
    bottleneck,
    choices,
    coinco,
    lama,
    perplexity,
    raganato,
    retrieval,
    same_meaning,
    separation,
    significance,
    wordsim,
    xlsum,
)
from acros.evaluation.bottleneck import plot_bottleneck
from acros.loading import load_model
from acros.wsd.methods import METHODS
from acros_common.cli.files import announced, check_output, file_options, pairs_from
from acros_common.cli.flags import DEVICE_FLAGS, FILE_FLAGS, NEW_TOKENS, OUTPUT, SEED, Flag, Parser, positive
from acros_common.data import read_texts
from acros_common.extras import require
from acros_common.figures import FIGURE, WITH_METADATA
from acros_common.results import RESULT, Result

_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 200


class Task(NamedTuple):
    """A task runs as `evaluate(model, tokenizer, read(flags), **options(flags))`."""

    read: Callable[[Namespace], Iterable[object]]
    evaluate: Callable[..., Result]
    options: Callable[[Namespace], dict[str, object]] = lambda flags: {}


def _data_files(flags: Namespace) -> list[str]:
    """Return the data file, and the file of its translations if there is one."""
    return [path for path in (flags.data, flags.translations) if path]


def _sample(items: Sequence[object], flags: Namespace) -> list[object]:
    """Return --limit of `items`, in their order. A sample and not the first, since these sets are sorted by source."""
    if not items:
        raise ValueError(f"{flags.data} has no items to evaluate; check that it is the data set's own file")
    count = min(flags.limit or len(items), len(items))
    chosen = random.Random(flags.seed).sample(range(len(items)), count)
    sample = [items[index] for index in sorted(chosen)]
    first = _SHORT.repr(sample[0])
    print(f"Reading {flags.data}: {count:,} of {len(items):,} items. First item: {first}", file=sys.stderr)
    return sample


def _text_stream(flags: Namespace) -> Iterator[str]:
    return itertools.islice(announced(read_texts(flags.data, **file_options(flags)), sys.stderr), flags.limit)


def _texts(flags: Namespace) -> list[str]:
    return list(_text_stream(flags))


def _facts(flags: Namespace) -> list[object]:
    return _sample(lama.read_facts(flags.data, encoding=flags.encoding, delimiter=flags.delimiter), flags)


def _rated_pairs(flags: Namespace) -> list[object]:
    return _sample(wordsim.read_pairs(flags.data, encoding=flags.encoding, delimiter=flags.delimiter), flags)


def _instances(flags: Namespace) -> list[object]:
    return _sample(raganato.read_instances(flags.data, flags.wordnet), flags)


def _coarse_pairs(flags: Namespace) -> list[same_meaning.UsePair]:
    return same_meaning.read_coarsewsd(flags.data, flags.words, flags.limit or same_meaning.USES_A_MEANING, flags.seed)


def _wic_pairs(flags: Namespace) -> list[object]:
    return _sample(same_meaning.read_wic(flags.data), flags)


def _cases(flags: Namespace) -> list[object]:
    return _sample(coinco.read_cases(flags.data, flags.split), flags)


def _sentence_pairs(flags: Namespace) -> list[object]:
    pairs = pairs_from(_data_files(flags), flags, split=flags.split, config_name=flags.dataset_config)
    return _sample(list(announced(pairs, sys.stderr)), flags)


def _questions(flags: Namespace) -> list[object]:
    questions = choices.read_questions(
        flags.data, flags.task, flags.language, encoding=flags.encoding, delimiter=flags.delimiter
    )
    return _sample(questions, flags)


def _articles(flags: Namespace) -> list[object]:
    xlsum.prompt_labels(flags.language, flags.labels)  # A language without a prompt is refused before the model loads.
    articles = xlsum.read_articles(
        flags.data, flags.language, flags.dataset_config, encoding=flags.encoding, delimiter=flags.delimiter
    )
    return _sample(articles, flags)


MULTIPLE_CHOICE = Task(_questions, choices.evaluate, lambda flags: {"task": flags.task, "language": flags.language})

TASKS = {
    "perplexity": Task(_texts, perplexity.evaluate),
    "lama": Task(_facts, lama.evaluate),
    "wordsim": Task(_rated_pairs, wordsim.evaluate),
    "separation": Task(_texts, separation.evaluate),
    "wsd": Task(_instances, raganato.evaluate, lambda flags: {"methods": flags.methods}),
    "coarsewsd": Task(_coarse_pairs, same_meaning.evaluate),
    "wic": Task(_wic_pairs, same_meaning.evaluate),
    "coinco": Task(
        _cases,
        coinco.evaluate,
        lambda flags: {"boost": flags.boost, "kl_budget": flags.kl_budget, "seed": flags.seed},
    ),
    "bottleneck": Task(_text_stream, bottleneck.evaluate, lambda flags: {"tokens": flags.tokens}),
    "retrieval": Task(_sentence_pairs, retrieval.evaluate),
    "xcopa": MULTIPLE_CHOICE,
    "xstorycloze": MULTIPLE_CHOICE,
    "belebele": MULTIPLE_CHOICE,
    "xlsum": Task(
        _articles,
        xlsum.evaluate,
        lambda flags: {"language": flags.language, "labels": flags.labels, "max_new_tokens": flags.max_new_tokens},
    ),
}

EVAL_FLAGS = (
    Flag("task", "What to measure.", choices=TASKS),
    Flag("model", "A model's folder or Hub id. Tasks that need no senses take a plain decoder."),
    Flag("data", "The publisher's file or folder; for text, anything that `acros induce` reads."),
    Flag("translations", "retrieval: the file that is aligned with DATA.", nargs="?"),
    Flag("--limit", "Use the first N texts, or a seeded sample of N other items.", type=positive),
    SEED.but("For that sample, and the random selector."),
    OUTPUT,
    Flag("--methods", "wsd: by default all.", nargs="+", choices=METHODS),
    WORDNET,
    Flag("--words", "coarsewsd: by default all. --limit is then sentences a meaning.", nargs="+"),
    Flag("--split", "coinco: test or dev. retrieval: a Hub dataset's split.", default="test"),
    Flag("--boost", "coinco: the paper's boost.", type=float, default=1.2),
    Flag("--kl_budget", "coinco: the KL of the other edits.", type=float, default=0.05),
    Flag("--tokens", "bottleneck: how many states.", type=positive, default=10_000),
    Flag("--plot", "bottleneck: draw the curve, as PNG, SVG or PDF.", metavar="FILE"),
    Flag("--columns", "retrieval: a table's two sides.", nargs=2, metavar=("SOURCE", "TARGET")),
    Flag("--language", "xcopa, xstorycloze, belebele, xlsum: the data's language, such as id."),
    Flag("--labels", "xlsum: the prompt's two words.", nargs=2, metavar=("ARTICLE", "SUMMARY")),
    NEW_TOKENS.but("xlsum: the longest summary.", default=80),
    Flag("--dataset_config", "retrieval, xlsum: a Hub dataset's configuration."),
    *FILE_FLAGS,
    *DEVICE_FLAGS,
)

#: The tasks that follow each flag which not all of them do.
TASKS_OF_FLAG = {
    "methods": ("wsd",),
    "words": ("coarsewsd",),
    "split": ("coinco", "retrieval"),
    "boost": ("coinco",),
    "kl_budget": ("coinco",),
    "tokens": ("bottleneck",),
    "columns": ("retrieval",),
    "language": ("xcopa", "xstorycloze", "belebele", "xlsum"),
    "labels": ("xlsum",),
    "max_new_tokens": ("xlsum",),
    "dataset_config": ("retrieval", "xlsum"),
}


def evaluate(argv: Sequence[str]) -> None:
    """Run one of the paper's evaluations, beside its controls."""
    parser = Parser("acros eval", evaluate.__doc__, EVAL_FLAGS)
    flags = parser.parse_args(argv)
    task = TASKS[flags.task]
    options = task.options(flags)
    _check(parser, flags, options)
    items = task.read(flags)
    model, tokenizer = load_model(flags.model, flags.dtype, flags.device)

    start = time.perf_counter()
    result = task.evaluate(model, tokenizer, items, **options)
    seconds = round(time.perf_counter() - start)

    result.settings.update(_settings(flags, options))
    result.settings.update(items=len(result.rows), seconds=seconds, version=version("acros-langfir"))
    print(f"{result}\n{len(result.rows):,} items in {seconds} s")
    if flags.output:
        result.save(flags.output)
    if flags.plot:
        plot_bottleneck(result, flags.plot)


def _check(parser: Parser, flags: Namespace, options: dict[str, object]) -> None:
    """Refuse flags that do not fit the task, and outputs that cannot be written, before the long work."""
    check_output(flags.output, RESULT, *_data_files(flags))
    unused = [name for name, tasks in TASKS_OF_FLAG.items() if flags.task not in tasks]
    parser.refuse_unused(flags, unused, f"in the task {flags.task}")
    if flags.translations and flags.task != "retrieval":
        raise ValueError(f"{flags.task} takes one data file, and {flags.translations} is a second")
    if "language" in options and not flags.language:
        raise ValueError(f"{flags.task} needs the data's language; pass --language, such as id")
    if flags.plot:
        if flags.task != "bottleneck" or Path(flags.plot).suffix.lower() not in WITH_METADATA:
            raise ValueError("--plot is for the bottleneck task, and takes a .png, .svg or .pdf file")
        require("matplotlib", "plots")
        check_output(flags.plot, FIGURE, *_data_files(flags), *filter(None, [flags.output]))


def _settings(flags: Namespace, options: dict[str, object]) -> dict[str, object]:
    """Return the flags that a result records, so that it can be run again."""
    settings = {
        "model": flags.model,
        "data": flags.data,
        "limit": flags.limit,
        "seed": flags.seed,
        "dtype": flags.dtype,
        **options,
    }
    if flags.task == "coinco":
        settings["split"] = flags.split
    if flags.words:
        settings["words"] = flags.words
    if flags.translations:
        settings["translations"] = flags.translations
    return settings


RESAMPLES = Flag("--resamples", "How often the bootstrap draws the items.", type=positive, default=10_000)

COMPARE_FLAGS = (
    Flag("first", "A result's JSON file."),
    Flag("second", "Another; by default the same, with --scores.", nargs="?"),
    Flag("--scores", "By default, all that both have.", nargs=2, metavar=("FIRST", "SECOND")),
    RESAMPLES,
    SEED.but("For the bootstrap."),
)


def compare(argv: Sequence[str]) -> None:
    """Test the difference between two results of `acros eval`, or between two scores in one."""
    flags = Parser("acros compare", compare.__doc__, COMPARE_FLAGS).parse_args(argv)

    if not flags.second and not flags.scores:
        raise ValueError("give a second result, or two scores of this one with --scores")
    first = Result.load(flags.first)
    second = Result.load(flags.second or flags.first)
    result = significance.compare(first, second, flags.scores, flags.resamples, flags.seed)
    print(f"{result}\n{result.settings['items']:,} items; low and high bound the 95% interval of second - first")


AVERAGE_FLAGS = (
    Flag("results", "One JSON file a language, all of one task.", nargs="+"),
    RESAMPLES,
    SEED.but("For the bootstrap.", default=significance.PAPERS_SEED),
)


def average(argv: Sequence[str]) -> None:
    """Average results of `acros eval` over languages, each counting alike, with bootstrap intervals."""
    flags = Parser("acros average", average.__doc__, AVERAGE_FLAGS).parse_args(argv)

    results = [Result.load(path) for path in flags.results]
    result = significance.average(results, flags.resamples, flags.seed)
    print(f"{result}\nlow and high bound the 95% interval")
