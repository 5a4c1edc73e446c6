from langfir.benchmark import Experiment, read_corpus
from support.tiny import sentences, tiny_backbone, tiny_tokenizer


class Exact:
    """A language identifier that knows the embedded sentences."""

    def is_in(self, text, language):
        return text in sentences(language, 150)


def make_experiment(flores, model=None, seed=0, saes=None, **options):
    """German and Spanish from the `flores` fixture, on a tiny model."""
    corpus = read_corpus(str(flores), ["de", "es"], sentences=4, validation=2, test=3, seed=seed)
    options.setdefault("max_new_tokens", 3)
    return Experiment(model or tiny_backbone(), tiny_tokenizer(), corpus, Exact(), saes, progress=False, **options)
