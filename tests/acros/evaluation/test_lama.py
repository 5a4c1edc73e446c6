import pytest

from acros.evaluation import lama
from acros.senses.words import word_tokens
from support.tiny import tiny_acros


def test_lama_ranks_one_token_answers(tokenizer, data_sets):
    model = tiny_acros()
    facts = lama.read_facts(data_sets / "facts.json")
    result = lama.evaluate(model, tokenizer, facts)

    ranks = []
    for prompt, answer in facts:
        logits = model(tokenizer.encode(prompt, return_tensors="pt")).logits[0, -1]
        order = logits.argsort(descending=True).tolist()
        ranks.append(order.index(word_tokens(tokenizer, answer)[0]) + 1)
    assert result.metrics["model"]["mrr"] == pytest.approx((1 / ranks[0] + 1 / ranks[1]) / 2)
    assert result.settings == {"multi_token_answers": 1}
