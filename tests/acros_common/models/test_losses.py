import torch
import torch.nn.functional as F

from acros_common.models.batching import pad
from acros_common.models.losses import sentence_losses
from backbone_acros import Head, head_input
from support.tiny import tiny_backbone


def test_a_padded_batch_has_the_losses_of_its_sentences_read_alone():
    model = tiny_backbone()
    sequences = [[5, 6, 7, 8], [9], [10, 11]]
    inputs = pad(sequences, "cpu")
    losses = sentence_losses(Head(model), head_input(model, **inputs), inputs["input_ids"], inputs["attention_mask"])
    for sequence, found in zip(sequences, losses, strict=True):
        ids = torch.tensor(sequence)
        expected = F.cross_entropy(model(ids[None]).logits[0, :-1], ids[1:], reduction="none")
        torch.testing.assert_close(found, expected)


def test_a_batch_with_nothing_to_predict_has_no_losses():
    model = tiny_backbone()
    inputs = pad([[5], [6]], "cpu")
    losses = sentence_losses(Head(model), head_input(model, **inputs), inputs["input_ids"], inputs["attention_mask"])
    assert [len(per_token) for per_token in losses] == [0, 0]
