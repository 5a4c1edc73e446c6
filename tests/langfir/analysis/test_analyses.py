"""The analyses, on a model in whose residual stream each language has a planted axis."""

import pytest
import torch

from langfir import analysis
from langfir.analysis.ablation import ablate
from langfir.benchmark import Experiment, Splits
from langfir.sae import LayerSAEs
from support.saes import axis_sae
from support.tiny import tiny_backbone, tiny_tokenizer

WORDS = {"de": " the", "es": " and"}


@pytest.fixture(scope="module")
def experiment():
    """Axis 0 is in every token, 1 and 2 in de's word and 3 in es's. Each word predicts itself through its own axes."""
    model, tokenizer = tiny_backbone(tie_word_embeddings=False).requires_grad_(False), tiny_tokenizer()
    for parameter in (*model.model.layers.parameters(), model.model.embed_tokens.weight, model.lm_head.weight):
        parameter.zero_()
    model.model.embed_tokens.weight[:, 0] = 2
    for word, axes in zip(WORDS.values(), ([0.0, 3, 1, 0], [0.0, 0, 0, 2]), strict=True):
        (token,) = tokenizer.encode(word)
        model.model.embed_tokens.weight[token, :4] += torch.tensor(axes)
        model.lm_head.weight[token, :4] = torch.tensor(axes)
    corpus = {code: Splits(*[[("x", word * n) for n in range(2, 7)]] * 3) for code, word in WORDS.items()}
    sae = axis_sae()
    sae.b_enc.data.fill_(-0.9)
    return Experiment(model, tokenizer, corpus, saes=LayerSAEs(sae), progress=False)


def test_counts_dominance_and_selectivity_find_the_planted_features(experiment):
    counts = analysis.feature_counts(experiment, 1, [1]).metrics
    expected = {"consistent": 3, "agnostic": 1, "specific": 2, "overlap": 1 / 3, "activation": 1.1}
    assert counts["de/sentences/5"] == counts["de/threshold/1.0"] == counts["de/layer/1"] == pytest.approx(expected)
    ranked = {name: figures["feature"] for name, figures in analysis.dominance(experiment, 1).metrics.items()}
    assert ranked == {"de/1": 1, "de/2": 2, "es/1": 3}
    table = [row["scores"]["activation"] for row in analysis.selectivity(experiment, 1).rows]
    assert table == pytest.approx([2.1, 0, 0, 1.1, 1.1, 1.1])


def test_ablation_raises_only_its_own_languages_loss(experiment):
    change = {name: row["change"] for name, row in analysis.directional_ablation(experiment, [1]).metrics.items()}
    assert min(change["de/1/de"], change["es/1/es"]) > 5 and change["de/1/es"] == change["es/1/de"] == 0


def test_directions_are_removed_in_turn_and_sinks_are_left():
    hidden, directions = torch.tensor([[[3.0, 2.0], [900.0, 5.0]]]), torch.tensor([[2.0, 0.0], [1.0, 1.0]])
    torch.testing.assert_close(ablate(directions, 100, hidden), torch.tensor([[[-1.0, 1.0], [900.0, 5.0]]]))
