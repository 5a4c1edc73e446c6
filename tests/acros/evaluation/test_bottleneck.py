import pytest

from acros.evaluation import bottleneck
from support.tiny import prose, tiny_backbone


def test_the_bottleneck_finds_a_planted_rank(tokenizer):
    model = tiny_backbone()
    model.model.norm.weight.data[5:] = 0
    figures = bottleneck.evaluate(model, tokenizer, prose(), tokens=700).metrics["backbone"]
    assert figures["rank_for_99%"] == 5
    assert figures["variance_at_8"] == pytest.approx(1)
    assert figures["tokens"] == 700
