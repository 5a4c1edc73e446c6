"""Sense separation, the mean cosine between a token's senses, and the contribution ratio, |gM| / |B|.

gM and B are the two terms of Equation 2: the gated sense mixture and the backbone's state.

Shapes: N tokens, K senses, D width.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from transformers import PreTrainedTokenizerBase

from acros.senses.last_states import StateBatch, read_states
from acros.senses.sense_reader import mean_over_pairs, sense_cosines, with_untrained_control
from acros_common.json_types import JsonObject
from acros_common.models.tokenizing import encode_texts
from acros_common.results import Result
from modeling_acros import AcrosForCausalLM, SensePathway


@torch.no_grad()
def evaluate(
    model: AcrosForCausalLM, tokenizer: PreTrainedTokenizerBase, texts: Sequence[str], progress: bool = True
) -> Result:
    """Return the separation and the contribution ratio as means over the tokens of `texts`.

    Separation stands beside that of an untrained pathway. `overlap`, the mean absolute cosine, shows senses that
    cancel in the mean.

    Example:
        >>> evaluate(model, tokenizer, ["She sat on the bank of the river."]).metrics["model"]["separation"]
    """
    pathways = with_untrained_control(model)
    sequences = encode_texts(tokenizer, texts)
    rows: list[JsonObject] = [
        {"id": index, "length": len(token_ids), "scores": {}} for index, token_ids in enumerate(sequences)
    ]
    for batch in read_states(model, sequences, "Senses" if progress else None):
        lengths = batch.mask.sum(1).tolist()
        for name, values in _token_figures(model, pathways, batch).items():
            for index, per_token in zip(batch.indices, values.split(lengths), strict=True):
                rows[index]["scores"][name] = per_token.mean().item()

    token_count = sum(map(len, sequences))
    metrics: dict[str, JsonObject] = {"model": {"gate": model.pathway.gate.item()}, "untrained": {}}
    for name in rows[0]["scores"]:
        system, figure = name.split("/")
        metrics[system][figure] = sum(row["scores"][name] * row["length"] for row in rows) / token_count
    return Result("separation", metrics, rows)


def _token_figures(model: AcrosForCausalLM, pathways: dict[str, SensePathway], batch: StateBatch) -> dict[str, Tensor]:
    """Return each "system/figure" at every token of `batch` that is not padding: (N,)."""
    real = batch.mask.bool()
    base = batch.states["backbone"][real].float()  # (N,D)
    final = batch.states["model"][real].float()
    added = final - base if model.config.output_mode == "residual" else final
    figures = {"model/contribution_ratio": added.norm(dim=-1) / base.norm(dim=-1)}

    distinct_tokens, token_rows = batch.token_ids[real].unique(return_inverse=True)
    embeddings = model.get_input_embeddings()(distinct_tokens)
    for system, pathway in pathways.items():
        cosines = sense_cosines(pathway.sense_network(embeddings))  # (K,K) for each distinct token
        figures[f"{system}/separation"] = mean_over_pairs(cosines)[token_rows]
        figures[f"{system}/overlap"] = mean_over_pairs(cosines.abs())[token_rows]
    return figures
