"""The flags that `langfir benchmark` and `langfir analyze` share, and the experiments that they describe."""

import argparse
import re
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path

from acros.loading import load_model
from acros_common.cli.options import add_device_flags, check_writable, positive
from acros_common.extras import require
from acros_common.language_id import DEFAULT_IDENTIFIER, LanguageIdentifier
from acros_common.results import Result
from langfir.analysis.plots import plot
from langfir.benchmark import GRIDS, PRESETS, Experiment, Grid, read_corpus
from langfir.sae import LayerSAEs

WHOLE_AXES = ("layers", "zhong_dimensions", "pca_components", "top_ks")


def add_experiment_flags(parser: argparse.ArgumentParser, output_dir: str, languages: Sequence[str]) -> None:
    parser.add_argument("--model", help="A decoder's Hub id or folder.")
    parser.add_argument("--preset", choices=PRESETS, help="One of the paper's models, with its SAEs and scales.")
    parser.add_argument("--sae", nargs="+", help="SAEs' folders or repositories, a folder of them, or a release.")
    parser.add_argument("--sae_id", help="The id in a release, or the subfolder; {layer} is filled in.")
    parser.add_argument("--languages", nargs="+", default=languages, help="Such as de, deu or deu_Latn.")
    parser.add_argument("--tune_on", nargs="+", help="By default zh es fr de, or else the first four languages.")
    parser.add_argument("--language_id", default=DEFAULT_IDENTIFIER, help="A fastText model's file or Hub id.")
    parser.add_argument("--output_dir", default=output_dir, help="For the results, and by default the cache.")
    parser.add_argument("--cache_dir", help="For finished work, which runs can share.")
    parser.add_argument("--sentences", type=positive, default=100, help="Pairs that make a vector.")
    parser.add_argument("--validation", type=positive, default=20, help="Pairs that tune it.")
    parser.add_argument("--test", type=positive, default=100, help="Pairs that test it.")
    parser.add_argument("--seed", type=int, default=0, help="For the choice of pairs.")
    parser.add_argument("--max_new_tokens", type=positive, default=128, help="The most tokens in a translation.")
    parser.add_argument("--batch_size", type=positive, default=64, help="Translations at a time.")
    parser.add_argument("--grid", choices=GRIDS, default="paper", help="The search space.")
    for name in (item.name for item in fields(Grid)):
        kind = int if name in WHOLE_AXES else float
        parser.add_argument(f"--{name}", type=kind, nargs="+", help="In place of the grid's own.")
    add_device_flags(parser)


def prepare(flags: argparse.Namespace, sources: Sequence[str], judged: bool) -> tuple[dict[str, Experiment], Grid]:
    """All that can be wrong is found before the model is loaded. `judged` says whether text will be scored."""
    axes = {item.name: getattr(flags, item.name) for item in fields(Grid) if getattr(flags, item.name)}
    if preset := PRESETS.get(flags.preset):
        flags.model = flags.model or preset.model
        if not flags.sae:
            flags.sae, flags.sae_id = [preset.sae], flags.sae_id or preset.sae_id
        axes = axes if flags.scales else {"absolute_scales": preset.absolute_scales, **axes}
    if not flags.model:
        raise ValueError(f"give --model, or --preset with one of {', '.join(PRESETS)}")
    if flags.sentences < 2:
        raise ValueError(f"--sentences {flags.sentences}; a direction takes 2 or more, and the paper uses 100")
    grid, cache_dir = replace(GRIDS[flags.grid], **axes), flags.cache_dir or Path(flags.output_dir, "cache")
    for module in ("matplotlib", "sacrebleu", "sklearn"):
        require(module, "benchmark")
    languages, sizes = [*flags.languages, *(flags.tune_on or ())], (flags.sentences, flags.validation, flags.test)
    corpora = {_name(source): read_corpus(source, languages, *sizes, flags.seed) for source in sources}
    if len(corpora) < len(sources):
        raise ValueError("two data sets have the same name; rename one folder")
    for folder in (flags.output_dir, cache_dir):
        check_writable(str(Path(folder, "results.json")))
    identifier, saes = LanguageIdentifier(flags.language_id) if judged else None, LayerSAEs(flags.sae, flags.sae_id)
    model, tokenizer = load_model(flags.model, flags.dtype, flags.device)
    options = {"cache_dir": cache_dir, "max_new_tokens": flags.max_new_tokens, "batch_size": flags.batch_size}
    return {name: Experiment(model, tokenizer, c, identifier, saes, **options) for name, c in corpora.items()}, grid


def save(result: Result, flags: argparse.Namespace, name: str) -> Path:
    """The JSON and its picture."""
    path = Path(flags.output_dir, f"{name}.json")
    result.settings.update(seed=flags.seed, language_id=Path(flags.language_id).name)
    result.save(path)
    plot(result, path.with_suffix(".png"))
    return path


def _name(source: str) -> str:
    return re.sub(r"\s+", " ", Path(source).resolve().name)
