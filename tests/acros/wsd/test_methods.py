import math

import pytest
import torch.nn.functional as F

import acros
from acros.wsd import METHODS
from acros.wsd.likelihood import gloss_prompt
from acros.wsd.question import EVIDENCE_WEIGHT
from acros.wsd.wordnet import Meaning, load_wordnet
from support.tiny import tiny_acros, tiny_backbone

TEXT = "The bank approved it."
GLOSSES = ["a lender", "a river's edge", "a row"]


def log_probabilities(model, tokenizer, gloss, context):
    """Return those of the gloss's tokens, from a forward pass of its own."""
    prompt = gloss_prompt(Meaning(gloss, "bank"), context)
    ids = tokenizer(f"{prompt} {gloss}", return_tensors="pt").input_ids
    start = len(tokenizer.encode(prompt))
    return -F.cross_entropy(model(ids).logits[0, start - 1 : -1], ids[0, start:], reduction="none")


def test_likelihood_methods_equal_separate_forward_passes(tokenizer, wordnet):
    model = tiny_backbone("gemma2", sliding_window=512)
    expected = {}
    for meaning in load_wordnet(wordnet).look_up("bank"):
        given = log_probabilities(model, tokenizer, meaning.gloss, TEXT)
        alone = log_probabilities(model, tokenizer, meaning.gloss, None)
        evidence = (given.sum() - alone.sum()).item()
        with_prior = EVIDENCE_WEIGHT * evidence + math.log1p(meaning.count)
        expected[meaning.gloss] = {
            "gloss-likelihood": given.mean().item(),
            "context": evidence,
            "context-prior": with_prior,
        }

    for method in ("gloss-likelihood", "context", "context-prior"):
        for item in acros.disambiguate(model, tokenizer, TEXT, "bank", method=method, wordnet=wordnet):
            assert item.score == pytest.approx(expected[item.gloss][method], abs=1e-3)
            assert item.method.uses_prior == (method == "context-prior")


@pytest.mark.parametrize("method", [name for name in METHODS if name != "supervised"])
def test_methods_use_the_senses_exactly_when_they_say_so(method, tokenizer):
    model = tiny_acros()
    before = acros.disambiguate(model, tokenizer, TEXT, "bank", GLOSSES, method)
    model.pathway.contextualization.weight.data.mul_(2)
    after = acros.disambiguate(model, tokenizer, TEXT, "bank", GLOSSES, method)
    assert (before != after) == METHODS[method].uses_senses
