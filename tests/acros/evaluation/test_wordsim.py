import pytest
import torch
from scipy.stats import spearmanr

from acros.evaluation import wordsim
from acros.senses.words import word_tokens
from support.tiny import tiny_acros


def test_wordsim_correlates_each_sense(tokenizer, data_sets):
    model = tiny_acros()
    pairs = wordsim.read_pairs(data_sets / "pairs.tsv")

    def senses(word):
        return model.senses_of(torch.tensor(word_tokens(tokenizer, word))).mean(0).detach()

    cosines = torch.stack([torch.cosine_similarity(senses(first), senses(second)) for first, second, _ in pairs], 1)
    expected = [spearmanr(row, [7.5, 1, 8, 0.5]).statistic for row in cosines]
    metrics = wordsim.evaluate(model, tokenizer, pairs).metrics
    assert list(metrics) == ["model", "untrained", "embeddings"]
    assert (metrics["model"]["best"], metrics["model"]["mean"]) == pytest.approx((max(expected), sum(expected) / 4))


@pytest.mark.parametrize(
    "content",
    [
        "cat\tdog\t7.5\n",
        "\ufeffWord 1,Word 2,Human (mean)\r\ncat,dog,7.5",
        "Ratings\n\nWORD1;WORD2;SCORE\ncat;dog;7,5\n",
        "word1\tword2\tPOS\tSimLex999\tconc(w1)\ncat\tdog\tN\t7.5\t4.9\n",
    ],
)
def test_wordsim_reads_the_publishers_forms(content, tmp_path):
    (tmp_path / "pairs.txt").write_bytes(content.encode())
    assert wordsim.read_pairs(tmp_path / "pairs.txt") == [("cat", "dog", 7.5)]
