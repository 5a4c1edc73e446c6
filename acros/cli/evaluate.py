"""Run one of the paper's evaluations, beside its controls."""

import argparse
import itertools
import random
import time
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

from acros.evaluation import (
    bottleneck,
    choices,
    coinco,
    lama,
    perplexity,
    raganato,
    retrieval,
    separation,
    wordsim,
    xlsum,
)
from acros.evaluation.bottleneck_plot import plot_bottleneck
from acros.loading import load_model
from acros.wsd.methods import METHODS
from acros_common.cli.options import (
    add_device_flags,
    add_file_flags,
    check_writable,
    file_options,
    pairs_from,
    positive,
)
from acros_common.cli.parser import Parser
from acros_common.data import read_texts
from acros_common.extras import require

# Each task's module, and the flags that its `evaluate` takes.
TASKS: dict[str, tuple[Any, tuple[str, ...]]] = {
    "perplexity": (perplexity, ()),
    "lama": (lama, ()),
    "wordsim": (wordsim, ()),
    "separation": (separation, ()),
    "wsd": (raganato, ("methods",)),
    "coinco": (coinco, ("boost", "kl_budget", "seed")),
    "bottleneck": (bottleneck, ("tokens",)),
    "retrieval": (retrieval, ()),
    **dict.fromkeys(choices.LAYOUTS, (choices, ("task", "language"))),
    "xlsum": (xlsum, ("language", "labels", "max_new_tokens")),
}


def main(argv: Sequence[str]) -> None:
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
    flags = parser.parse_args(argv)

    check_writable(flags.output, *filter(None, (flags.data, flags.translations)))
    if flags.translations and flags.task != "retrieval":
        raise ValueError(f"{flags.task} takes one data file, and {flags.translations} is a second")
    if "language" in TASKS[flags.task][1] and not flags.language:
        raise ValueError(f"{flags.task} needs the data's language; pass --language, such as id")
    if flags.plot:
        if flags.task != "bottleneck" or Path(flags.plot).suffix.lower() not in (".png", ".svg", ".pdf"):
            raise ValueError("--plot is for the bottleneck task, and takes a .png, .svg or .pdf file")
        require("matplotlib", "plots")
        check_writable(flags.plot)
    items, (task, options) = read_items(flags), TASKS[flags.task]
    model, tokenizer = load_model(flags.model, flags.dtype, flags.device)
    start = time.perf_counter()
    result = task.evaluate(model, tokenizer, items, **{name: getattr(flags, name) for name in options})
    result.settings.update(
        {name: getattr(flags, name) for name in ("model", "data", "limit", "seed", "dtype", *options)},
        **({"split": flags.split} if flags.task == "coinco" else {}),
        **({"translations": flags.translations} if flags.translations else {}),
        items=len(result.rows),
        seconds=round(time.perf_counter() - start),
        version=version("acros-langfir"),
    )
    print(f"{result}\n{len(result.rows):,} items in {result.settings['seconds']} s")
    if flags.output:
        result.save(flags.output)
    if flags.plot:
        plot_bottleneck(result, flags.plot)


def read_items(flags: argparse.Namespace) -> Any:
    table = {"encoding": flags.encoding, "delimiter": flags.delimiter}
    items: list[Any]
    match flags.task:
        case "lama":
            items = lama.read_facts(flags.data, **table)
        case "wordsim":
            items = wordsim.read_pairs(flags.data, **table)
        case "wsd":
            items = raganato.read_instances(flags.data, flags.wordnet)
        case "coinco":
            items = coinco.read_cases(flags.data, flags.split)
        case "retrieval":
            data = list(filter(None, (flags.data, flags.translations)))
            items = list(pairs_from(data, flags, split=flags.split, config_name=flags.dataset_config))
        case "xcopa" | "xstorycloze" | "belebele":
            items = choices.read_questions(flags.data, flags.task, flags.language, **table)
        case "xlsum":
            xlsum.prompt_labels(flags.language, flags.labels)
            items = xlsum.read_articles(flags.data, flags.language, flags.dataset_config, **table)
        case _:
            texts = itertools.islice(read_texts(flags.data, **file_options(flags)), flags.limit)
            return texts if flags.task == "bottleneck" else list(texts)
    if not items:
        raise ValueError(f"{flags.data} has no items to evaluate; check that it is the data set's own file")
    # A sample, since these sets are sorted by source.
    chosen = random.Random(flags.seed).sample(range(len(items)), min(flags.limit or len(items), len(items)))
    return [items[index] for index in sorted(chosen)]
