"""Sense separation, the mean cosine between a token's senses, and the contribution ratio, |gM| / |B|."""

from collections.abc import Sequence
from typing import Any

import torch

from acros.senses.geometry import mean_over_pairs, sense_cosines
from acros.senses.sense_reader import with_untrained_control
from acros.senses.states import read_states
from acros_common.results import Result


@torch.no_grad()
def evaluate(model: Any, tokenizer: Any, texts: Sequence[str], progress: bool = True) -> Result:
    """Means over the tokens of `texts`. `overlap`, the mean absolute cosine, shows senses that cancel in the mean."""
    pathways, sequences = with_untrained_control(model), tokenizer(list(texts), verbose=False)["input_ids"]
    rows: list[dict[str, Any]] = [{"id": i, "length": len(ids), "scores": {}} for i, ids in enumerate(sequences)]
    for batch, token_ids, mask, states, _ in read_states(model, sequences, "Senses" if progress else None):
        real = mask.bool()
        base, final = states["backbone"][real].float(), states["model"][real].float()
        added = final - base if model.config.output_mode == "residual" else final
        figures = {"model/contribution_ratio": added.norm(dim=-1) / base.norm(dim=-1)}
        tokens, inverse = token_ids[real].unique(return_inverse=True)
        for system, pathway in pathways.items():
            cosines = sense_cosines(pathway.sense_network(model.get_input_embeddings()(tokens)))
            figures[f"{system}/separation"] = mean_over_pairs(cosines)[inverse]
            figures[f"{system}/overlap"] = mean_over_pairs(cosines.abs())[inverse]
        for name, values in figures.items():
            for index, part in zip(batch, values.split(real.sum(1).tolist()), strict=True):
                rows[index]["scores"][name] = part.mean().item()

    metrics: dict[str, dict[str, Any]] = {"model": {"gate": model.pathway.gate.item()}, "untrained": {}}
    for name in rows[0]["scores"]:
        system, figure = name.split("/")
        metrics[system][figure] = sum(row["scores"][name] * row["length"] for row in rows) / sum(map(len, sequences))
    return Result("separation", metrics, rows)
