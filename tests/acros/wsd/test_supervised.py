import pytest
import torch

import acros
from acros.senses.last_states import read_prose
from acros.wsd import supervised
from acros.wsd.question import in_passages
from support.tiny import tiny_backbone


def test_a_reader_is_the_default_for_its_own_model_alone(tokenizer, wordnet, tmp_path, monkeypatch):
    model = tiny_backbone()
    reader = supervised.SupervisedReader(model.config.hidden_size, ["noun", "verb"])
    reader.prose_mean = read_prose(model, tokenizer).mean
    reader.save(tmp_path / "tiny.safetensors")
    monkeypatch.setattr(supervised, "READERS", tmp_path)

    ranked = acros.disambiguate(model, tokenizer, "by the bank", "bank", pos="noun", wordnet=wordnet)
    assert ranked[0].method.name == "supervised"
    assert sum(one.probability for one in ranked) == pytest.approx(1)
    with pytest.raises(ValueError, match="only WordNet's"):
        acros.disambiguate(model, tokenizer, "by the bank", "bank", ["an edge"], "supervised")

    with torch.no_grad():
        model.get_input_embeddings().weight.add_(1)
    assert acros.disambiguate(model, tokenizer, "a bank", "bank", wordnet=wordnet)[0].method.name == "follow-up"


def test_each_sentence_lies_at_its_offset_in_a_short_passage():
    placed = list(in_passages([letter * 250 for letter in "abc"]))
    assert [len(one.passage) for one in placed] == [501, 501, 250]
    assert all(one.passage[one.offset :].startswith(one.text) for one in placed)
