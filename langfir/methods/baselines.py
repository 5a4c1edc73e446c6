"""The directions of the paper's baselines (its appendix A.4). docs/langfir.md gives our reading of each.

Shapes: S sentences, N tokens, D width, F features. `target` and `source` are sentences' mean residuals, (S,D).
"""

import torch
from torch import Tensor

from acros_common.extras import require
from langfir.sae import ResidualSAE

GATE_FEATURES = 2


def diffmean(target: Tensor, source: Tensor) -> Tensor:
    """Return the difference of the two means."""
    return target.mean(0) - source.mean(0)


def pca(target: Tensor, components: int) -> Tensor:
    """Return the target's mean, projected onto its own first principal components. It has no sign to choose."""
    mean = target.mean(0)
    axes = torch.linalg.svd(target - mean, full_matrices=False).Vh
    first = axes[: min(components, len(target) - 1)]
    return first @ mean @ first


def lda(target: Tensor, source: Tensor) -> Tensor:
    """Return Fisher's discriminant, with Ledoit-Wolf shrinkage, since there are fewer sentences than dimensions."""
    discriminant_analysis = require("sklearn.discriminant_analysis", "experiments")
    classifier = discriminant_analysis.LinearDiscriminantAnalysis(solver="lsqr", shrinkage="auto")
    labels = [0] * len(source) + [1] * len(target)
    classifier.fit(torch.cat([source, target]).double().numpy(), labels)
    return torch.from_numpy(classifier.coef_[0]).float()


def sae_diffmean(target: Tensor, source: Tensor, sae: ResidualSAE) -> Tensor:
    """Return the difference of the means of the SAE's latents, decoded without the bias."""
    difference = diffmean(sae.encode(target), sae.encode(source))  # (F,)
    used = difference.nonzero()[:, 0]
    return difference[used] @ sae.directions(used.tolist())


def source_gate(target_tokens: Tensor, source_tokens: Tensor, sae: ResidualSAE) -> Tensor:
    """Return Gated-DiffMean's test for the source language's two most specific features: (2,D+1), weights and a bias.

    Each bias is set where the test agrees best with the SAE on these tokens (N,D), so a vector needs no SAE to run.
    """
    target_latents = sae.encode(target_tokens)
    source_latents = sae.encode(source_tokens)
    features = diffmean(source_latents, target_latents).topk(GATE_FEATURES).indices
    weights = sae.readers(features.tolist())
    scores = torch.cat([target_tokens, source_tokens]) @ weights.T
    active = torch.cat([target_latents, source_latents])[:, features] > 0
    return torch.cat([weights, -_best_thresholds(scores, active)[:, None]], 1)


def zhong(final: Tensor, contrast: Tensor, dimensions: int) -> Tensor:
    """Return the target's last-layer mean in the dimensions where it is farthest from `contrast`, and 0 in the others.

    `contrast` is the same sentences at a middle layer (monolingual), or their sources at the last (parallel).
    """
    mean = final.mean(0)
    chosen = diffmean(final, contrast).abs().topk(min(dimensions, len(mean))).indices
    return torch.zeros_like(mean).index_copy(0, chosen, mean[chosen])


def _best_thresholds(scores: Tensor, active: Tensor) -> Tensor:
    """For each column, return the score above which the most rows are `active` and the fewest are not."""
    scores, order = scores.sort(0, descending=True)
    votes = 2 * active.take_along_dim(order, 0) - 1
    last_above = votes.cumsum(0).argmax(0, keepdim=True)
    first_below = (last_above + 1).clamp_max(len(scores) - 1)
    return scores.take_along_dim(torch.cat([last_above, first_below]), 0).mean(0)
