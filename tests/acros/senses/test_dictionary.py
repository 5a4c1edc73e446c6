import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

import acros
from acros.senses.dictionary import dictionary_control, learn_atoms, random_atoms
from acros.senses.last_states import read_prose
from support.tiny import tiny_acros, tiny_backbone, tiny_dictionary


def test_sparse_coding_finds_the_atoms_that_words_were_made_of():
    planted = random_atoms(12, 64, seed=1)
    torch.manual_seed(0)
    parts = torch.rand(600, 12).topk(2).indices
    words = F.normalize(planted[parts[:, 0]] + 0.5 * planted[parts[:, 1]], dim=-1)
    cosines = planted @ learn_atoms(words, 16, seed=0).T
    assert cosines.amax(1).median() > 0.95


@pytest.mark.parametrize("family", ["llama", "neox", "opt-narrow", "gemma2"])
@torch.no_grad()
def test_a_built_gate_is_open_and_lowers_the_loss_on_the_sample(family, tokenizer):
    model = tiny_dictionary(family)
    ids = torch.tensor(read_prose(model, tokenizer).token_ids)
    assert model.pathway.gate != 0
    assert model(ids, labels=ids).loss < model.backbone(ids, labels=ids).loss


def test_every_atoms_evidence_has_a_variance_of_one_on_prose(tokenizer):
    model = tiny_dictionary()
    states = torch.cat([paragraph[1:] for paragraph in read_prose(model, tokenizer).states])
    for pathway in (model.pathway, dictionary_control(model, tokenizer)["random-atoms"]):
        network = pathway.sense_network
        evidence = (states - network.state_mean) @ network.atoms.T
        assert_close(evidence.std(0), torch.ones(24), atol=1e-3, rtol=0)
        assert_close(evidence.mean(0), torch.zeros(24), atol=1e-3, rtol=0)


def test_a_plain_decoder_is_wrapped_and_the_same_seed_gives_the_same_senses(tokenizer):
    first, second = (acros.build_dictionary(tiny_backbone(), tokenizer, progress=False) for _ in range(2))
    assert first.config.sense_network == "dictionary"
    assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)


def test_the_papers_network_is_not_overwritten(tokenizer):
    with pytest.raises(ValueError, match="model.backbone"):
        acros.build_dictionary(tiny_acros(), tokenizer)


def test_the_prose_is_read_again_once_the_backbone_changes(tokenizer):
    model = tiny_backbone()
    prose = read_prose(model, tokenizer)
    assert read_prose(model, tokenizer) is prose
    model.model.norm.weight.data *= 2
    assert_close(read_prose(model, tokenizer).mean, 2 * prose.mean)
