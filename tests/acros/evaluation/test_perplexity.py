import math

import pytest

from acros.evaluation import perplexity
from support.tiny import tiny_acros

TEXTS = ["The river rose in the night.", "I", "Banks lend money to farmers and to shops."]


def test_perplexity_is_weighted_by_tokens(tokenizer):
    model = tiny_acros("gemma2")
    rows = [tokenizer.encode(text, return_tensors="pt") for text in TEXTS[::2]]  # "I" has nothing to predict.
    metrics = perplexity.evaluate(model, tokenizer, TEXTS).metrics
    for system, scorer in (("model", model), ("backbone", model.backbone)):
        total = sum(scorer(ids, labels=ids).loss.item() * (ids.numel() - 1) for ids in rows)
        expected = math.exp(total / sum(ids.numel() - 1 for ids in rows))
        assert metrics[system]["perplexity"] == pytest.approx(expected, rel=1e-4)
    assert perplexity.evaluate(model.backbone, tokenizer, TEXTS).metrics == {"model": metrics["backbone"]}
