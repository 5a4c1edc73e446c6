import pytest
import torch
from torch.testing import assert_close

from acros.senses.last_states import read_trees
from acros.senses.sense_reader import SenseReader, with_untrained_control
from support.tiny import random_ids, tiny_acros


def test_the_untrained_control_is_seeded_and_knows_nothing_of_the_model():
    model = tiny_acros()
    other = tiny_acros(gate=0.1)
    other.pathway.contextualization.weight.data.neg_()
    control = with_untrained_control(model)["untrained"]
    other_control = with_untrained_control(other)["untrained"]
    assert_close(control.state_dict(), other_control.state_dict())
    assert model.pathway.gate.item() == pytest.approx(0.7)


@torch.no_grad()
def test_a_long_text_is_read_in_blocks_to_the_same_result(monkeypatch):
    model = tiny_acros()
    ids = random_ids(1, 300, high=600)
    output = model(ids, output_senses=True)
    monkeypatch.setattr("acros.senses.sense_reader.TREE_SIZE", 8)
    masks = []
    model.backbone.register_forward_pre_hook(
        lambda _, args, kwargs: masks.append(kwargs.get("attention_mask")), with_kwargs=True
    )
    sizes = []
    model.pathway.sense_network.register_forward_hook(lambda _, args, senses: sizes.append(len(senses)))

    (tree,) = read_trees(model, ids.tolist())
    reader = SenseReader(model, model.pathway, tree)
    weights = output.sense_weights[0]
    assert_close(reader.mixtures(tree.paths[0], 299), (weights[:, -1:] @ output.senses[0])[:, 0])
    assert_close(reader.attention(tree.paths[0], 3), weights[:, 4:, 3].mean(1))
    assert masks == [None]
    assert max(sizes) <= 128
