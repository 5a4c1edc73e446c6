import pytest
import torch

import acros
from acros.evaluation import coinco
from acros.senses.words import word_tokens
from support.tiny import tiny_acros


def test_coinco_filters_its_cases_and_scores_a_real_edit(tokenizer, data_sets):
    model = tiny_acros()
    cases = coinco.read_cases(data_sets)
    assert [case.id for case in cases] == ["1", "4", "5"]
    assert cases[0].substitutes == {"the": 3, "of": 1}
    result = coinco.evaluate(model, tokenizer, cases)
    assert [row["id"] for row in result.rows] == ["1", "4"]

    prompt = coinco.PROMPT.format(sentence=cases[0].sentence, word="cat")
    ids = tokenizer.encode(prompt, return_tensors="pt")
    gold = word_tokens(tokenizer, "the of")

    def mass():
        return (model(ids).logits[0, -1].softmax(-1)[gold] @ torch.tensor([3.0, 1.0])).log().item()

    before = mass()
    shifts = []
    for sense in range(4):
        with acros.choose_edit(model, tokenizer, prompt, "cat", senses=sense, boost=1.2).apply(model):
            shifts.append(mass() - before)
    assert result.rows[0]["scores"]["boost:target-best"] == pytest.approx(max(shifts), abs=1e-5)
    for system in ("all-senses", "all-senses/untrained", "best-sense", "dense", "logit-bias"):
        figures = result.metrics[f"budget:{system}"]
        assert figures["kl"] == pytest.approx(0.05, rel=0.01)
        assert figures["shift"] <= result.metrics["budget:logit-bias"]["shift"]
