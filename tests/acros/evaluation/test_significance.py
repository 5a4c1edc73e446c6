import math

import pytest

from acros.evaluation.significance import average, compare, mcnemar
from acros_common.results import Result


def result(values, task="wsd", **columns):
    rows = [{"id": index, "scores": {"x": value}} for index, value in enumerate(values)]
    for name, column in columns.items():
        for row, cell in zip(rows, column, strict=True):
            row[name] = cell
    return Result(task, {}, rows)


def test_mcnemar_is_the_exact_binomial_test():
    assert mcnemar([1] * 8 + [0, 1], [0] * 8 + [1, 1]) == pytest.approx(2 * (1 + 9) / 2**9)
    assert mcnemar([1, 0], [1, 0]) == 1


def test_the_interval_is_paired_by_id():
    first = result([i * 100.0 for i in range(100)])
    second = result([i * 100.0 + i % 2 * 2 for i in range(100)])
    second.rows.reverse()
    figures = compare(first, second).metrics["x"]
    assert figures["difference"] == 1
    assert figures["mcnemar_p"] is None
    assert (figures["low"], figures["high"]) == pytest.approx((1 - 0.196, 1 + 0.196), abs=0.02)


def test_perplexity_and_correlation_are_compared_as_such():
    figures = compare(result([2.0, 6.0], tokens=[1, 3]), result([1.0, 3.0], tokens=[1, 3])).metrics["x"]
    assert (figures["first"], figures["second"]) == pytest.approx((math.e**2, math.e))
    ratings = list(range(30))
    figures = compare(result([-r for r in ratings], human=ratings), result([r**3 for r in ratings], human=ratings))
    assert figures.metrics["x"]["low"] == pytest.approx(2)


@pytest.mark.parametrize(
    ("other", "message"), [(result([1, 0], "lama"), "different tasks"), (result([1, 0, 1]), "--limit")]
)
def test_unlike_results_are_refused(other, message):
    with pytest.raises(ValueError, match=message):
        compare(result([1, 0]), other)


def test_each_language_counts_alike_whatever_its_size():
    figure = average([result([1] * 4), result([0, 1] * 200)]).metrics["x"]
    half_width = 1.96 * 0.5 / 400**0.5 / 2
    assert figure == pytest.approx({"value": 0.75, "low": 0.75 - half_width, "high": 0.75 + half_width}, abs=0.003)
