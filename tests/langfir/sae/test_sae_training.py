import pytest
import torch

import langfir
from langfir.activations.store import ActivationStore
from langfir.analysis.features import sae_quality
from langfir.sae import load_sae, training
from langfir.sae.training import Recipe, States, balanced_sequences, fit_sae
from support.experiments import WORDS, planted_experiment
from support.tiny import sentences, tiny_backbone


def test_languages_get_equal_shares_of_the_tokens_while_they_last(tokenizer):
    sources = [["the old mill " * 8] * 100, ["a river"] * 1000, ["a river"]]
    taken = balanced_sequences(tiny_backbone(), tokenizer, sources, 1000)
    long, short, _ = (sum(map(len, sequences)) for sequences in taken)
    assert abs(long - short) <= len(taken[0][0]) and long + short >= 990
    assert len(taken[2]) == 1


@pytest.mark.parametrize("architecture", ["batchtopk", "topk"])
def test_a_languages_features_point_to_it_from_english_however_large_the_common_part(architecture, tmp_path):
    noise = torch.Generator().manual_seed(0)
    english = torch.full((16,), 20.0)
    offsets = torch.cat([torch.zeros(1, 16), 6 * torch.eye(16)[:2]])
    tokens = english + offsets[:, None, None] + torch.randn(3, 50, 20, 16, generator=noise)
    means = tokens.mean(2)
    training = States(tokens.flatten(0, 2), means.flatten(0, 1))
    fit_sae(training, english, Recipe(architecture, 32, 2, 150, 0), None, 1).save_inference_model(tmp_path)

    sae = load_sae(tmp_path)
    for language in 1, 2:
        direction = sae.encode(means[language]).mean(0) @ sae.directions(list(range(32)))
        assert torch.cosine_similarity(direction, offsets[language], dim=0) > 0.8


def test_another_recipe_reads_no_state_again(tokenizer, tmp_path, monkeypatch):
    texts = {language: sentences(language) for language in ("de", "es")}
    options = {"layer": 1, "steps": 2, "cache_dir": tmp_path / "states"}
    langfir.train_sae(tiny_backbone(), tokenizer, texts, tmp_path / "first", width=32, **options)
    monkeypatch.setattr(training, "read_residuals", lambda *_: pytest.fail("read again"))
    sae = langfir.train_sae(tiny_backbone(), tokenizer, texts, tmp_path / "second", width=48, **options)
    assert sae.module.cfg.d_sae == 48


def test_the_report_counts_dead_specific_and_shared_features():
    experiment = planted_experiment()
    model = experiment.model
    words = {**WORDS, "de again": WORDS["de"]}
    stores = {name: ActivationStore(model, experiment.tokenizer, [word * 5] * 5) for name, word in words.items()}
    quality = sae_quality(experiment.saes.at(1, model), stores)
    assert quality.specific == {"de": [1, 2], "es": [3], "de again": [1, 2]}
    assert (quality.own("de"), quality.own("es"), quality.dead_features) == ([], [3], 28)
    assert "es: 1 specific features, 1 its own" in str(quality)
