import pytest
import torch

from acros.evaluation import perplexity, retrieval
from acros.evaluation.significance import compare
from support.plain import plain_sentence_vectors
from support.tiny import sentences, tiny_acros, tiny_backbone

ENGLISH = sentences("en")


def vectors_read_alone(model, tokenizer, texts):
    vectors = [plain_sentence_vectors(model, torch.tensor(tokenizer.encode(text))) for text in texts]
    context, sense = zip(*vectors, strict=True)
    return {"context": torch.stack(context), "sense": torch.stack(sense)}


def recall_at_1(similarities):
    return (similarities.argmax(1) == torch.arange(20)).double().mean().item()


def test_retrieval_equals_a_search_over_sentences_read_alone(tokenizer):
    """Shortened copies stand in for translations, so that some are found and some are not."""
    model = tiny_acros()
    shortened = [text[9:] for text in ENGLISH]
    result = retrieval.evaluate(model, tokenizer, list(zip(ENGLISH, shortened, strict=True)), resamples=200)
    figures = {name: figure["value"] for name, figure in result.metrics.items()}

    source = vectors_read_alone(model, tokenizer, ENGLISH)
    target = vectors_read_alone(model, tokenizer, shortened)
    for kind in ("context", "sense"):
        similarities = source[kind] @ target[kind].T
        forward = recall_at_1(similarities)
        backward = recall_at_1(similarities.T)
        assert figures[f"{kind}_r1_source_to_target"] == pytest.approx(forward)
        assert figures[f"{kind}_r1_target_to_source"] == pytest.approx(backward)
        assert figures[f"{kind}_r1"] == pytest.approx((forward + backward) / 2)
    for side, texts in (("source", ENGLISH), ("target", shortened)):
        expected = perplexity.evaluate(model, tokenizer, texts).metrics["model"]["perplexity"]
        assert figures[f"{side}_perplexity"] == pytest.approx(expected, rel=1e-4)
    assert compare(result, result, resamples=10).metrics["target_perplexity"]["first"] == figures["target_perplexity"]


def test_a_plain_decoder_has_no_sense_figures_and_a_copy_counts_as_found(tokenizer):
    pairs = [(text, text) for text in [*ENGLISH[:4], ENGLISH[0]]]
    metrics = retrieval.evaluate(tiny_backbone(), tokenizer, pairs, resamples=0).metrics
    assert metrics["context_r1"] == {"value": 1}
    assert "sense_r1" not in metrics
