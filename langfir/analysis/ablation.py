"""Remove a language's top features from the residual stream, and see whose loss rises (section 5.3, appendix C).

Shapes: n features, D width.
"""

import functools
import itertools
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm.auto import tqdm

from acros.senses.checks import backbone_of
from acros.senses.states import read_states
from acros_common.models.losses import sentence_losses
from acros_common.results import Result
from backbone_acros import Head
from langfir.activations.residuals import OUTLIER_NORM_RATIO, evaluating
from langfir.activations.store import TARGET
from langfir.activations.tokens import tokenize
from langfir.analysis.features import Encodings, read_layers
from langfir.analysis.points import Point, as_result
from langfir.benchmark.experiment import Experiment
from langfir.vector.hooks import Intervention, intervene


def ablate(directions: Tensor, largest_norm: float, hidden: Tensor) -> Tensor:
    """Subtract each of `directions` (n,D) in turn. Attention sinks are left: moving them hurts every language."""
    changed = hidden
    for unit in F.normalize(directions, dim=-1).to(hidden):
        changed = changed - (changed @ unit)[..., None] * unit
    return torch.where(hidden.norm(dim=-1, keepdim=True) <= largest_norm, changed, hidden)


def directional_ablation(
    experiment: Experiment, layers: Sequence[int], threshold: float = 0.8, top_k: int = 2
) -> Result:
    """The change in each language's loss a token, on its test sentences, for each ablated language and layer."""
    read_layers(experiment, layers)
    points: list[Point] = []
    languages, used = list(experiment.corpus), {}
    cases = list(itertools.product(languages, layers, languages))
    for ablated, layer, language in tqdm(cases, "Ablating", disable=not experiment.progress):
        used[f"{ablated}/{layer}"] = features = Encodings(experiment, ablated, layer).specific(threshold)[:top_k]
        plain, change = _loss(experiment, language), None
        if features:
            directions = experiment.saes.at(layer, experiment.model).directions(features)
            largest = OUTLIER_NORM_RATIO * experiment.activations[ablated].at(TARGET, layer).norm.item()
            removal = Intervention(layer, functools.partial(ablate, directions, largest))
            with intervene(experiment.model, [removal], "all"):
                change = _loss(experiment, language, layer, directions.tolist(), round(largest)) - plain
        points.append(({"ablated": ablated, "layer": layer, "language": language}, {"loss": plain, "change": change}))
    return as_result("ablation", points, experiment, threshold=threshold, features=used)


def _loss(experiment: Experiment, language: str, *intervention: object) -> float:
    """`intervention` tells the cache what is being done to the model."""
    model = experiment.model
    sequences = tokenize(model, experiment.tokenizer, [target for _, target in experiment.corpus[language].test])
    key = "loss", sequences, intervention
    if experiment.cache.get(key) is None:
        head = Head(backbone_of(model))
        losses: list[Tensor] = []
        with evaluating(model):
            for batch in read_states(model, sequences):
                losses += sentence_losses(head, batch.states["model"], batch.token_ids, batch.mask)
        experiment.cache.put(key, {"loss": torch.cat(losses).mean().item()})
    return experiment.cache.get(key)["loss"]
