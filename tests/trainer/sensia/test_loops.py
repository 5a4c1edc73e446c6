import pytest
import torch
from torch.testing import assert_close

from acros.trainer.next_token import IGNORE
from acros.trainer.sensia.batches import collate_pairs
from acros.trainer.sensia.loops import (
    SHORTEST_LOOP,
    STEPS_BETWEEN_WRITING,
    repeats_in,
    unlikelihood_loss,
    with_own_writing,
)
from support.sensia import make_trainer
from support.tiny import random_ids, sentencepiece_tokenizer, tiny_acros, tiny_tokenizer

PHRASE = list(range(20, 20 + SHORTEST_LOOP))


@pytest.mark.parametrize(
    ("tokens", "start", "penalised"),
    [
        ([*PHRASE, 40, *PHRASE, 41], 1, PHRASE),
        ([*PHRASE, *PHRASE], SHORTEST_LOOP + 3, PHRASE[3:]),
        ([*PHRASE, *PHRASE[:-1], 40], 1, []),
    ],
    ids=["a repeat", "not the prompt's", "too short"],
)
def test_only_a_stretch_that_the_model_repeats_is_penalised(tokens, start, penalised):
    labels = repeats_in(tokens, start, sentencepiece_tokenizer())
    assert [label for label in labels if label != IGNORE] == penalised
    assert labels[:SHORTEST_LOOP] == [IGNORE] * SHORTEST_LOOP


def test_a_loop_is_left_between_words():
    tokenizer = tiny_tokenizer()
    once = tokenizer(" xylophonist quizzing", add_special_tokens=False).input_ids
    labels = repeats_in(once * 2, len(once), tokenizer)
    assert tokenizer.decode([label for label in labels if label != IGNORE]) == " x qu"


def test_a_certain_repeat_has_a_finite_loss_and_gradient():
    logits = torch.tensor([[200.0, 0.0]], requires_grad=True)
    loss = unlikelihood_loss(logits, torch.tensor([0]))
    assert loss.isfinite() and torch.autograd.grad(loss, logits)[0].isfinite().all()


def test_a_writing_step_adds_the_unlikelihood_of_the_models_own_repeats(tmp_path):
    model = tiny_acros()
    model.tokenizer = sentencepiece_tokenizer()
    trainer = make_trainer(tmp_path, model, losses="lm", loop_weight=5)
    model = trainer.model.eval()
    model.get_output_embeddings().weight.data[22:] = 0  # With few words to choose from, it must loop.
    model.get_output_embeddings().weight.data[:20] = 0
    batch = collate_pairs([[random_ids(n, seed=n).tolist() for n in lengths] for lengths in ((3, 11), (9, 4))])
    usual = trainer.compute_loss(model, batch)

    written = with_own_writing(model, trainer.processing_class, batch)
    penalty = 0
    for ids, mask, repeats in zip(*(written[name] for name in ("input_ids", "attention_mask", "repeats")), strict=True):
        chances = model(ids[mask.bool()][None]).logits[0].softmax(-1)
        penalty -= sum((1 - chances[at - 1, token]).log() for at, token in enumerate(repeats) if token != IGNORE)
    trainer.state.global_step = STEPS_BETWEEN_WRITING - 1
    assert penalty > 0
    assert_close(trainer.compute_loss(model, batch), usual + 5 * penalty / (10 + 3))


@pytest.mark.parametrize("backbone", ["merged", "full", "frozen"])
def test_writing_stays_within_the_context_and_leaves_the_model_in_training(tmp_path, backbone):
    trainer = make_trainer(tmp_path, tiny_acros("gpt2"), backbone=backbone)
    context = trainer.model.backbone.config.max_position_embeddings
    batch = collate_pairs([[random_ids(3).tolist(), random_ids(length).tolist()] for length in (context, 2)])
    written = with_own_writing(trainer.model.train(), trainer.processing_class, batch)
    assert written["input_ids"].shape == (6, context) and trainer.model.training
    assert (written["labels"][4:] == IGNORE).all()
