"""The directions of the paper's baselines (its appendix A.4). docs/benchmark.md gives our reading of each.

Shapes: S sentences, N tokens, D width, F features. `target` and `source` are sentences' mean residuals, (S,D).
"""

import torch
from torch import Tensor

from acros_common.extras import require
from langfir.sae.loading import ResidualSAE

GATE_FEATURES = 2


def diffmean(target: Tensor, source: Tensor) -> Tensor:
    return target.mean(0) - source.mean(0)


def pca(target: Tensor, components: int) -> Tensor:
    """The target's mean, projected onto its own first principal components. It has no sign to choose."""
    mean = target.mean(0)
    axes = torch.linalg.svd(target - mean, full_matrices=False).Vh[: min(components, len(target) - 1)]
    return axes @ mean @ axes


def lda(target: Tensor, source: Tensor) -> Tensor:
    """Fisher's discriminant. With fewer sentences than dimensions the covariance needs Ledoit and Wolf's shrinkage."""
    analysis = require("sklearn.discriminant_analysis", "benchmark").LinearDiscriminantAnalysis("lsqr", "auto")
    analysis.fit(torch.cat([source, target]).double().numpy(), [0] * len(source) + [1] * len(target))
    return torch.from_numpy(analysis.coef_[0]).float()


def sae_diffmean(target: Tensor, source: Tensor, sae: ResidualSAE) -> Tensor:
    difference = diffmean(sae.encode(target), sae.encode(source))  # (F,)
    used = difference.nonzero()[:, 0]
    return difference[used] @ sae.directions(used.tolist())


def source_gate(target_tokens: Tensor, source_tokens: Tensor, sae: ResidualSAE) -> Tensor:
    """Gated-DiffMean's test for the source language's two most specific features, as rows (2,D+1) of weights and bias.

    Each bias is set where the test agrees best with the SAE on these tokens (N,D), so a vector needs no SAE to run.
    """
    target, source = sae.encode(target_tokens), sae.encode(source_tokens)
    features = diffmean(source, target).topk(GATE_FEATURES).indices
    weights, active = sae.readers(features.tolist()), torch.cat([target, source])[:, features] > 0
    scores, order = (torch.cat([target_tokens, source_tokens]) @ weights.T).sort(0, descending=True)  # (N,2)
    last = (2 * active.take_along_dim(order, 0) - 1).cumsum(0).argmax(0, keepdim=True)
    either_side = scores.take_along_dim(torch.cat([last, (last + 1).clamp_max(len(scores) - 1)]), 0)
    return torch.cat([weights, -either_side.mean(0)[:, None]], 1)


def zhong(final: Tensor, contrast: Tensor, dimensions: int) -> Tensor:
    """The target's last-layer mean in the dimensions where it is farthest from `contrast`, and 0 in the others.

    `contrast` is the same sentences at a middle layer (monolingual), or their sources at the last (parallel).
    """
    mean = final.mean(0)
    chosen = diffmean(final, contrast).abs().topk(min(dimensions, len(mean))).indices
    return torch.zeros_like(mean).index_copy(0, chosen, mean[chosen])
