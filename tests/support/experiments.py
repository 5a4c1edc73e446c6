import torch

from langfir.benchmark import Experiment, Splits, read_corpus
from langfir.sae import LayerSAEs
from support.saes import axis_sae
from support.tiny import sentences, tiny_backbone, tiny_tokenizer

WORDS = {"de": " the", "es": " and"}


class Exact:
    """A language identifier that knows the embedded sentences."""

    def is_in(self, text, language):
        return text in sentences(language, 150)


def make_experiment(flores, model=None, seed=0, saes=None, **options):
    """German and Spanish from the `flores` fixture, on a tiny model."""
    corpus = read_corpus(str(flores), ["de", "es"], sentences=4, validation=2, test=3, seed=seed)
    options.setdefault("max_new_tokens", 3)
    return Experiment(model or tiny_backbone(), tiny_tokenizer(), corpus, Exact(), saes, progress=False, **options)


def planted_experiment():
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
