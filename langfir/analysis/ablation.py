"""Remove a language's top features from the residual stream, and see whose loss rises (section 5.3, appendix C).

Shapes: B batch, T tokens, D width, n features.
"""

import functools
import itertools
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor
from tqdm.auto import tqdm

from acros.senses.checks import backbone_of
from acros.senses.last_states import read_states
from acros_common.hooks import changing_outputs
from acros_common.models.losses import sentence_losses
from acros_common.results import Result
from backbone_acros import Head
from langfir.activations.layers import find_block
from langfir.activations.residuals import OUTLIER_NORM_RATIO, evaluating
from langfir.activations.store import TARGET
from langfir.activations.tokens import tokenize
from langfir.analysis.features import Encodings, read_layers
from langfir.analysis.plots import Point, as_result
from langfir.benchmark.experiment import Experiment


def directional_ablation(
    experiment: Experiment, layers: Sequence[int], threshold: float = 0.8, top_k: int = 2
) -> Result:
    """Return the change in each language's loss per token, on its test sentences, for each ablated language and layer.

    The ablated language's `top_k` strongest specific features, at `threshold`, are removed at every position. Where it
    has none, the change is None.

    Example:
        >>> directional_ablation(experiment, [21]).metrics["de/21/fr"]["change"]  # French, without German's features
    """
    read_layers(experiment, layers)
    languages = list(experiment.corpus)
    cases = list(itertools.product(languages, layers, languages))
    ablated_features = {}
    points = []
    for ablated, layer, language in tqdm(cases, desc="Ablating", disable=not experiment.progress):
        features = Encodings(experiment, ablated, layer).specific(threshold)[:top_k]
        ablated_features[f"{ablated}/{layer}"] = features
        loss = _test_loss(experiment, language)
        change = None
        if features:
            change = _ablated_loss(experiment, language, ablated, layer, features) - loss
        place = {"ablated": ablated, "layer": layer, "language": language}
        points.append(Point(place, {"loss": loss, "change": change}))
    return as_result("ablation", points, experiment, threshold=threshold, features=ablated_features)


def ablate(directions: Tensor, largest_norm: float, hidden: Tensor) -> Tensor:
    """Return `hidden` (B,T,D) less its projection on each of `directions` (n,D) in turn.

    Residuals longer than `largest_norm` are attention sinks, and are left: moving them hurts every language.
    """
    ablated = hidden
    for unit in F.normalize(directions, dim=-1).to(hidden):
        ablated = ablated - (ablated @ unit)[..., None] * unit
    ordinary = hidden.norm(dim=-1, keepdim=True) <= largest_norm
    return torch.where(ordinary, ablated, hidden)


def _ablated_loss(experiment: Experiment, language: str, ablated: str, layer: int, features: list[int]) -> float:
    """Return the test loss of `language` without `features`, which are those of the language `ablated` at `layer`."""
    directions = experiment.saes.at(layer, experiment.model).directions(features)
    median_norm = experiment.activations[ablated].at(TARGET, layer).norm.item()
    largest_norm = OUTLIER_NORM_RATIO * median_norm
    removal = {find_block(experiment.model, layer): functools.partial(ablate, directions, largest_norm)}
    with changing_outputs(experiment.model, removal):
        return _test_loss(experiment, language, intervention_key=(layer, directions.tolist(), round(largest_norm)))


def _test_loss(experiment: Experiment, language: str, intervention_key: tuple[object, ...] = ()) -> float:
    """Return the mean loss per token. `intervention_key` tells the cache what is being done to the model."""
    model = experiment.model
    sentences = [target for _, target in experiment.corpus[language].test]
    sequences = tokenize(model, experiment.tokenizer, sentences)
    key = ("loss", sequences, intervention_key)
    cached = experiment.cache.get(key)
    if cached is not None:
        return cached["loss"]

    head = Head(backbone_of(model))
    losses: list[Tensor] = []
    with evaluating(model):
        for batch in read_states(model, sequences):
            losses += sentence_losses(head, batch.states["model"], batch.token_ids, batch.mask)
    loss = torch.cat(losses).mean().item()
    experiment.cache.put(key, {"loss": loss})
    return loss
