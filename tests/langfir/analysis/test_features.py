import pytest

from langfir import analysis


def test_counts_dominance_and_selectivity_find_the_planted_features(planted):
    counts = analysis.feature_counts(planted, 1, [1]).metrics
    expected = {"consistent": 3, "agnostic": 1, "specific": 2, "overlap": 1 / 3, "activation": 1.1}
    assert counts["de/sentences/5"] == counts["de/threshold/1.0"] == counts["de/layer/1"] == pytest.approx(expected)
    ranked = {name: figures["feature"] for name, figures in analysis.dominance(planted, 1).metrics.items()}
    assert ranked == {"de/1": 1, "de/2": 2, "es/1": 3}
    table = [row["scores"]["activation"] for row in analysis.selectivity(planted, 1).rows]
    assert table == pytest.approx([2.1, 0, 0, 1.1, 1.1, 1.1])
