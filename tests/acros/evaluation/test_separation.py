import itertools

import pytest
import torch

from acros.evaluation import (
    separation,
)
from support.tiny import tiny_acros

TEXT = "The river rose in the night."


def test_separation_and_contribution(tokenizer):
    model = tiny_acros()
    figures = separation.evaluate(model, tokenizer, [TEXT]).metrics["model"]
    output = model(tokenizer.encode(TEXT, return_tensors="pt"), output_senses=True, output_states=True)
    senses = output.senses[0]
    added = 0.7 * (output.sense_weights @ output.senses).sum(1)
    cosines = torch.stack(
        [torch.cosine_similarity(first, second) for first, second in itertools.combinations(senses, 2)]
    )
    ratio = added.norm(dim=-1) / output.base_states.norm(dim=-1)
    expected = [0.7, ratio.mean().item(), cosines.mean().item(), cosines.abs().mean().item()]
    assert list(figures.values()) == pytest.approx(expected, abs=1e-4)
