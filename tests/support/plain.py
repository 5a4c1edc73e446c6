"""The paper's equations as written: full tensors, a separate teacher, no cache. The fast path must agree with it."""

import torch
import torch.nn.functional as F


def plain_forward(model, input_ids):
    """Logits (B,T,V), senses (B,K,T,D) and weights (B,K,T,T), for rows without left padding."""
    pathway = model.pathway
    backbone = model.backbone
    num_senses = model.config.num_senses
    network = pathway.sense_network
    batch, length = input_ids.shape
    base = backbone.base_model(input_ids, use_cache=False).last_hidden_state
    width = base.shape[-1]

    embeddings = backbone.get_input_embeddings()(input_ids)
    residual = embeddings + network.input_norm(embeddings)
    residual = residual + network.block_down(network.activation(network.block_up(network.block_norm(residual))))
    senses = network.output_down(network.activation(network.output_up(network.output_norm(residual))))
    senses = senses.view(batch, length, num_senses, width).transpose(1, 2)  # Equation 9

    queries, keys = pathway.contextualization(base).view(batch, length, 2, num_senses, -1).unbind(2)  # Equation 10
    scores = torch.einsum("bqkd,bjkd->bkqj", queries, keys) / (width / num_senses) ** 0.5
    weights = (scores + torch.full((length, length), -torch.inf).triu(1)).softmax(-1)  # Equation 11
    mixture = (weights @ senses).sum(1)  # Equation 1
    final = base + pathway.gate * mixture  # Equation 2
    logits = backbone.get_output_embeddings()(final)  # Equation 3
    return logits, senses, weights


def plain_loss(model, input_ids, attention_mask, alpha=0.5, tau=2.0, diversity_weight=0.005):
    """The induction loss per token: language modelling, distillation from the backbone, and sense diversity."""
    logits, senses, _ = plain_forward(model, input_ids)
    with torch.no_grad():
        teacher = model.backbone(input_ids, use_cache=False).logits[:, :-1]
    logits = logits[:, :-1]
    mask = attention_mask[:, 1:]
    num_senses = senses.shape[1]

    clm = -logits.log_softmax(-1).gather(-1, input_ids[:, 1:, None])[..., 0]
    kd = F.kl_div((logits / tau).log_softmax(-1), (teacher / tau).softmax(-1), reduction="none").sum(-1)
    unit = F.normalize(senses[:, :, :-1], dim=-1)
    cosines = torch.einsum("bktd,bltd->btkl", unit, unit) * (1 - torch.eye(num_senses))
    diversity = cosines.square().sum((-2, -1)) / (num_senses * (num_senses - 1))
    losses = alpha * clm + (1 - alpha) * tau**2 * kd + diversity_weight * diversity
    return (losses * mask).sum() / mask.sum()


def plain_sentence_vectors(model, ids):
    """SENSIA's context and sense vectors of one unpadded sentence, (T,)."""
    output = model(ids[None], output_senses=True, output_states=True, use_cache=False)
    mixtures = output.sense_weights[0] @ output.senses[0]  # (K,T,D)
    shares = (mixtures.norm(dim=-1, keepdim=True) / 0.7).softmax(0)
    pooled = (shares * mixtures).sum(0).mean(0)
    return [vector / vector.norm() for vector in (output.final_states[0, -1], pooled)]
