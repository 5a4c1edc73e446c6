"""The flags that `langfir benchmark` and `langfir analyze` share, and the experiments that they describe."""

import argparse
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from acros.loading import load_model
from acros_common.cli.options import add_device_flags, check_not_read, check_output, positive
from acros_common.data.texts import preview
from acros_common.extras import require
from acros_common.figures import FIGURE
from acros_common.language_id import DEFAULT_IDENTIFIER, LanguageIdentifier
from acros_common.results import RESULT, Result
from langfir.analysis.plots import plot
from langfir.benchmark import GRIDS, PRESETS, Experiment, Grid, Splits, read_corpus
from langfir.benchmark.experiment import prompt_template
from langfir.sae import LayerSAEs, SAESource
from storage_acros import OWN_NAME, check_folder


class PresetFlags(NamedTuple):
    """The values of the flags that `--preset` can fill in."""

    model: str | None
    sae: list[SAESource] | None
    sae_id: str | None
    absolute_scales: Sequence[float] | None


def add_experiment_flags(parser: argparse.ArgumentParser, output_dir: str, languages: Sequence[str]) -> None:
    """Add the flags that `prepare` reads. `output_dir` and `languages` are the command's own defaults."""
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
    parser.add_argument(
        "--prompt",
        help="A text with {source} in it, or paper. The default suits chat models; presets use paper.",
    )
    _add_grid_flags(parser)
    add_device_flags(parser)


def resolve_preset(flags: argparse.Namespace) -> PresetFlags:
    """Return the model, SAEs and scales to use: those that the flags give, or else those of `--preset`."""
    if not flags.preset:
        return PresetFlags(flags.model, flags.sae, flags.sae_id, flags.absolute_scales)
    preset = PRESETS[flags.preset]
    # The preset's id belongs to its own SAEs, and its absolute scales would replace the user's --scales.
    preset_sae_id = None if flags.sae else preset.sae_id
    preset_scales = None if flags.scales else preset.absolute_scales
    return PresetFlags(
        model=flags.model or preset.model,
        sae=flags.sae or [preset.sae],
        sae_id=flags.sae_id or preset_sae_id,
        absolute_scales=flags.absolute_scales or preset_scales,
    )


def prepare(flags: argparse.Namespace, sources: Sequence[str], scores_text: bool) -> tuple[dict[str, Experiment], Grid]:
    """Return an experiment for each data set in `sources`, by its name, and the grid to search.

    All that can be wrong is found before the model is loaded. The language identifier is loaded only if `scores_text`.
    """
    resolved = resolve_preset(flags)
    if not resolved.model:
        raise ValueError(f"give --model, or --preset with one of {', '.join(PRESETS)}")
    if flags.sentences < 2:
        raise ValueError(f"--sentences {flags.sentences}; a direction takes 2 or more, and the paper uses 100")
    if flags.sae_id and not resolved.sae:
        raise ValueError("--sae_id names an SAE within --sae; give that too")
    prompt = prompt_template(flags.prompt or ("paper" if flags.preset else "default"))
    grid = _build_grid(flags, resolved.absolute_scales)
    for module in ("matplotlib", "sacrebleu", "sklearn"):
        require(module, "experiments")
    corpora = _read_corpora(flags, sources)
    cache_dir = flags.cache_dir or Path(flags.output_dir, "cache")
    check_not_read(cache_dir, *sources)
    check_folder(cache_dir, OWN_NAME)
    identifier = LanguageIdentifier(flags.language_id) if scores_text else None
    saes = LayerSAEs(resolved.sae, resolved.sae_id)

    model, tokenizer = load_model(resolved.model, flags.dtype, flags.device)
    experiments = {}
    for name, corpus in corpora.items():
        experiments[name] = Experiment(
            model,
            tokenizer,
            corpus,
            identifier,
            saes,
            cache_dir=cache_dir,
            max_new_tokens=flags.max_new_tokens,
            batch_size=flags.batch_size,
            prompt=prompt,
        )
    return experiments, grid


def check_result(flags: argparse.Namespace, name: str, sources: Sequence[str]) -> None:
    """Raise now what `save_result` would raise after the long work."""
    check_output(Path(flags.output_dir, f"{name}.json"), RESULT, *sources)
    check_output(Path(flags.output_dir, f"{name}.png"), FIGURE)


def save_result(result: Result, flags: argparse.Namespace, name: str) -> Path:
    """Write `result` to NAME.json and its picture to NAME.png, in `--output_dir`, and return the first path."""
    path = Path(flags.output_dir, f"{name}.json")
    result.settings.update(seed=flags.seed, language_id=Path(flags.language_id).name)
    result.save(path)
    plot(result, path.with_suffix(".png"))
    return path


def _add_grid_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--grid", choices=GRIDS, default="paper", help="The search space.")
    axis_types = {
        "--depths": float,
        "--layers": int,
        "--scales": float,
        "--absolute_scales": float,
        "--zhong_scales": float,
        "--zhong_dimensions": int,
        "--anchor_depths": float,
        "--pca_components": int,
        "--thresholds": float,
        "--top_ks": int,
        "--clamp_depths": float,
        "--clamp_strengths": float,
    }
    for flag, value_type in axis_types.items():
        parser.add_argument(flag, type=value_type, nargs="+", help="In place of the grid's own.")


def _build_grid(flags: argparse.Namespace, absolute_scales: Sequence[float] | None) -> Grid:
    for relative, absolute in (("depths", "layers"), ("scales", "absolute_scales")):
        if getattr(flags, relative) and getattr(flags, absolute):
            raise ValueError(f"--{relative} and --{absolute} are both given; give one")
    named = GRIDS[flags.grid]
    return Grid(
        depths=flags.depths or named.depths,
        layers=flags.layers or named.layers,
        scales=flags.scales or named.scales,
        absolute_scales=absolute_scales or named.absolute_scales,
        zhong_scales=flags.zhong_scales or named.zhong_scales,
        zhong_dimensions=flags.zhong_dimensions or named.zhong_dimensions,
        anchor_depths=flags.anchor_depths or named.anchor_depths,
        pca_components=flags.pca_components or named.pca_components,
        thresholds=flags.thresholds or named.thresholds,
        top_ks=flags.top_ks or named.top_ks,
        clamp_depths=flags.clamp_depths or named.clamp_depths,
        clamp_strengths=flags.clamp_strengths or named.clamp_strengths,
    )


def _read_corpora(flags: argparse.Namespace, sources: Sequence[str]) -> dict[str, dict[str, Splits]]:
    languages = [*flags.languages, *(flags.tune_on or ())]
    corpora = {}
    for source in sources:
        name = re.sub(r"\s+", " ", Path(source).resolve().name)
        corpora[name] = read_corpus(
            source, languages, sentences=flags.sentences, validation=flags.validation, test=flags.test, seed=flags.seed
        )
        for language, splits in corpora[name].items():
            english, translation = map(preview, splits.construction[0])
            print(f"Reading {name}, en-{language}. First pair: {english} -> {translation}", flush=True)
    if len(corpora) < len(sources):
        raise ValueError("two data sets have the same name; rename one folder")
    return corpora
