"""Run one of the paper's evaluations, beside its controls."""

import time
from argparse import Namespace
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from acros.cli.evaluation_tasks import TASKS, data_files
from acros.evaluation.bottleneck import plot_bottleneck
from acros.loading import load_model
from acros.wsd.disambiguation import METHODS
from acros_common.cli.options import (
    add_device_flags,
    add_file_flags,
    check_output,
    positive,
)
from acros_common.cli.parser import Parser
from acros_common.extras import require
from acros_common.figures import FIGURE, WITH_METADATA
from acros_common.results import RESULT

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


def main(argv: Sequence[str]) -> None:
    """Run `acros eval`."""
    flags = _parser().parse_args(argv)
    task = TASKS[flags.task]
    options = task.options(flags)
    _check(flags, options)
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


def _parser() -> Parser:
    parser = Parser(prog="acros eval", description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("model", help="A model's folder or Hub id. Tasks that need no senses take a plain decoder.")
    parser.add_argument("data", help="The publisher's file or folder; for text, anything that `acros induce` reads.")
    parser.add_argument("translations", nargs="?", help="retrieval: the file that is aligned with DATA.")
    parser.add_argument("--limit", type=positive, help="Use the first N texts, or a seeded sample of N other items.")
    parser.add_argument("--seed", type=int, default=0, help="For that sample, and the random selector.")
    parser.add_argument("--output", metavar="FILE", help="Write the metrics, rows and settings as JSON.")
    parser.add_argument("--methods", nargs="+", choices=METHODS, help="wsd: by default all.")
    parser.add_argument("--wordnet", help="wsd: WordNet 3.0's folder, if it is in no usual place.")
    parser.add_argument("--words", nargs="+", help="coarsewsd: by default all. --limit is then sentences a meaning.")
    parser.add_argument("--split", default="test", help="coinco: test or dev. retrieval: a Hub dataset's split.")
    parser.add_argument("--boost", type=float, default=1.2, help="coinco: the paper's boost.")
    parser.add_argument("--kl_budget", type=float, default=0.05, help="coinco: the KL of the other edits.")
    parser.add_argument("--tokens", type=positive, default=10_000, help="bottleneck: how many states.")
    parser.add_argument("--plot", metavar="FILE", help="bottleneck: draw the curve, as PNG, SVG or PDF.")
    parser.add_argument("--columns", nargs=2, metavar=("SOURCE", "TARGET"), help="retrieval: a table's two sides.")
    parser.add_argument("--language", help="xcopa, xstorycloze, belebele, xlsum: the data's language, such as id.")
    parser.add_argument("--labels", nargs=2, metavar=("ARTICLE", "SUMMARY"), help="xlsum: the prompt's two words.")
    parser.add_argument("--max_new_tokens", type=positive, default=80, help="xlsum: the longest summary.")
    parser.add_argument("--dataset_config", help="retrieval, xlsum: a Hub dataset's configuration.")
    add_file_flags(parser)
    add_device_flags(parser)
    return parser


def _check(flags: Namespace, options: dict[str, object]) -> None:
    """Refuse flags that do not fit the task, and outputs that cannot be written, before the long work."""
    check_output(flags.output, RESULT, *data_files(flags))
    for name, tasks in TASKS_OF_FLAG.items():
        if flags.task not in tasks and getattr(flags, name) != _parser().get_default(name):
            raise ValueError(f"--{name} does nothing in the task {flags.task}; drop it")
    if flags.translations and flags.task != "retrieval":
        raise ValueError(f"{flags.task} takes one data file, and {flags.translations} is a second")
    if "language" in options and not flags.language:
        raise ValueError(f"{flags.task} needs the data's language; pass --language, such as id")
    if flags.plot:
        if flags.task != "bottleneck" or Path(flags.plot).suffix.lower() not in WITH_METADATA:
            raise ValueError("--plot is for the bottleneck task, and takes a .png, .svg or .pdf file")
        require("matplotlib", "plots")
        check_output(flags.plot, FIGURE, *data_files(flags), *filter(None, [flags.output]))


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
