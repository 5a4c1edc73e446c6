"""Start the senses from the backbone's embeddings, which a short run could never rediscover.

Whitened, the embeddings already order words by meaning. Sense 0 starts as a token's whole whitened embedding. The
other senses split it into facets: the vocabulary is clustered into topics, each topic belongs to one sense, and a token
has a topic in so far as it lies near it. All of this is written into the paper's own sense network.

Shapes: V tokens, d embedding width, D head width, A topics, K senses.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from acros.senses.words import whole_words

MOST_TOKENS = 12_000  # the commonest words; rare ones would take most of the topics
THRESHOLD = 2.0  # in standard deviations: how near a topic a token must be to have it
SHARPNESS = 2.0
WHOLE = 0.25  # sense 0's length against a topic's
TOPIC_WHITENING = 0.25  # Topics are half whitened, which moves logits more surely; 0.5 is whole.
CLUSTERING_ROUNDS = 8


def obstacle(model: Any) -> str | None:
    """Why this model's sense network cannot hold the embeddings, if it cannot."""
    x, activation = torch.linspace(-3, 3, 7), model.pathway.sense_network.activation
    if model.config.num_senses < 2 or model.config.sense_intermediate_scale < 3:
        return "it takes num_senses of 2 or more and sense_intermediate_scale of 3 or more"
    if list(activation.parameters()) or not torch.allclose(activation(x) - activation(-x), x, atol=1e-3):
        return "it takes a SiLU, GELU or ReLU sense_activation"
    return None


@torch.no_grad()
def start_from_embeddings(model: Any, tokenizer: Any, seed: int) -> None:
    network, num_senses = model.pathway.sense_network, model.config.num_senses
    up, down = network.output_up, network.output_down
    width, device = up.in_features, up.weight.device
    generator = torch.Generator().manual_seed(seed)
    words, every_token = list(whole_words(tokenizer)), range(len(model.get_input_embeddings().weight))
    ids = torch.tensor((words if len(words) > 4 * width else every_token)[: max(MOST_TOKENS, 4 * width)], device=device)

    network.block_down.weight.zero_()
    features = network.features(model.get_input_embeddings()(ids))  # (V,d)
    mean, whiten = features.mean(0), _whitening(features)
    inputs = (features - mean) @ whiten
    # A sense acts through the head, so it is written in the head's space. With tied weights the map is near identity.
    rows = F.normalize(model.get_output_embeddings().weight[ids].float(), dim=-1)
    regression = inputs.T @ (rows - rows.mean(0)) / len(ids)  # (d,D)
    to_head, topic_to_head = (regression @ _whitening(rows, power) for power in (0.5, TOPIC_WHITENING))

    topics = _cluster(inputs, up.out_features - 2 * width, generator)  # (A,d)
    owners = 1 + (topics @ _cluster(topics, num_senses - 1, generator).T).argmax(1)

    # f(x) - f(-x) = x for SiLU, GELU and ReLU, so two units carry one coordinate through the activation.
    readers = torch.cat([whiten.T, -whiten.T, SHARPNESS * topics @ whiten.T])
    up.weight.copy_(readers)
    up.bias.copy_(-readers @ mean)
    up.bias[2 * width :] -= SHARPNESS * THRESHOLD
    writers = down.weight.zero_().view(num_senses, -1, up.out_features)  # (K,D,hidden)
    writers[0, :, : 2 * width] = WHOLE * torch.cat([to_head, -to_head]).T
    writers[owners, :, torch.arange(2 * width, up.out_features)] = (
        F.normalize(topics @ topic_to_head, dim=-1) / SHARPNESS
    )
    down.bias.copy_(-down.weight @ network.activation(up(features)).mean(0))  # No direction that all tokens share.


def _whitening(rows: Tensor, power: float = 0.5) -> Tensor:
    """The covariance of `rows` to the power -`power`, leaving out directions that they do not use."""
    variances, axes = torch.linalg.eigh(rows.T.cov().cpu().double())
    scales = torch.where(variances > 1e-4 * variances.median(), variances.clamp_min(1e-30) ** -power, 0)
    return (axes * scales @ axes.T).to(rows)


def _cluster(rows: Tensor, count: int, generator: torch.Generator) -> Tensor:
    """The unit centres of spherical k-means. Euclidean k-means puts most whitened tokens into one cluster."""
    rows = F.normalize(rows, dim=-1)
    centres = rows[torch.randperm(len(rows), generator=generator).repeat(1 + count // len(rows))[:count]]
    for _ in range(CLUSTERING_ROUNDS):
        centres = F.normalize((1e-6 * centres).index_add(0, (rows @ centres.T).argmax(1), rows), dim=-1)
    return centres
