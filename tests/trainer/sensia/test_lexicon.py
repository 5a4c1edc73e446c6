import pytest
import torch

from acros.evaluation import retrieval
from acros.loading import load_model
from acros.senses.words import whole_words
from acros.trainer import SensiaArguments
from support.sensia import PAIRS, make_trainer
from support.tiny import random_ids, tiny_acros, tiny_tokenizer


@pytest.mark.parametrize("network", ["paper", "meanings"])
def test_the_lexicon_alone_finds_unseen_translations_and_changes_no_prediction(tmp_path, network):
    """The made-up language swaps each of 12 words for another."""
    words = list(whole_words(tiny_tokenizer()).values())[:24]
    rows = [random_ids(8, seed=seed, high=13).tolist() for seed in range(190)]
    pairs = [tuple("".join(f" {words[shift + i - 1]}" for i in [1, *row]) for shift in (0, 12)) for row in rows]
    trainer = make_trainer(tmp_path, tiny_acros("opt-narrow", sense_network=network, num_atoms=24), pairs[40:])
    before = trainer.evaluate(pairs[:40])
    trainer.start_lexicon()
    after = trainer.evaluate(pairs[:40])
    assert before["eval_sense_r1"] < 0.2 and after["eval_sense_r1"] > 0.7
    assert after["eval_target_perplexity"] == before["eval_target_perplexity"]


@pytest.mark.parametrize("backbone", ["merged", "lora"])
def test_the_lexicon_is_saved_with_the_model(tmp_path, acros_folder, backbone):
    trainer = make_trainer(tmp_path, load_model(str(acros_folder))[0], backbone=backbone, max_steps=2)
    trainer.train()
    loaded, tokenizer = load_model(str(tmp_path))
    for name in ("entries", "projection"):
        trained = getattr(trainer.model.pathway.lexicon, name)
        assert trained.any() and torch.equal(getattr(loaded.pathway.lexicon, name), trained)
    assert retrieval.evaluate(loaded, tokenizer, PAIRS, resamples=0).metrics["context_r1"]["value"] > 0.8


def test_the_controls_have_no_lexicon():
    others = ({"losses": "context,lm"}, {"preset": "paper", "bf16": False})
    assert not any(SensiaArguments("unused", **options).lexicon for options in others)
