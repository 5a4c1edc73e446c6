"""A model in whose residual stream each language has a planted axis."""

import pytest
import torch

from langfir.benchmark import Experiment, Splits
from langfir.sae import LayerSAEs
from support.saes import axis_sae
from support.tiny import tiny_backbone, tiny_tokenizer

WORDS = {"de": " the", "es": " and"}


@pytest.fixture(scope="session")
def planted():
    """Axis 0 is in every token, 1 and 2 in de's word and 3 in es's. Each word predicts itself through its own axes."""
    model = tiny_backbone(tie_word_embeddings=False).requires_grad_(False)
    tokenizer = tiny_tokenizer()
    for parameter in (*model.model.layers.parameters(), model.model.embed_tokens.weight, model.lm_head.weight):
        parameter.zero_()
    model.model.embed_tokens.weight[:, 0] = 2
    for word, axes in zip(WORDS.values(), ([0.0, 3, 1, 0], [0.0, 0, 0, 2]), strict=True):
        (token,) = tokenizer.encode(word)
        model.model.embed_tokens.weight[token, :4] += torch.tensor(axes)
        model.lm_head.weight[token, :4] = torch.tensor(axes)
    corpus = {}
    for code, word in WORDS.items():
        pairs = [("x", word * repeats) for repeats in range(2, 7)]
        corpus[code] = Splits(construction=pairs, validation=pairs, test=pairs)
    sae = axis_sae()
    sae.b_enc.data.fill_(-0.9)
    return Experiment(model, tokenizer, corpus, saes=LayerSAEs(sae), progress=False)
