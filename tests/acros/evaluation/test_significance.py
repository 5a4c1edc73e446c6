import json
import math

import pytest

from acros.evaluation.significance import compare, mcnemar
from acros_common.results import Result
from support.paths import FIXTURES


def result(values, task="wsd", **columns):
    rows = [{"id": i, "scores": {"x": v}, **{k: c[i] for k, c in columns.items()}} for i, v in enumerate(values)]
    return Result(task, {"x": {"f1": math.nan}}, rows)


def test_mcnemar_is_the_exact_binomial_test():
    assert mcnemar([1] * 8 + [0, 1], [0] * 8 + [1, 1]) == pytest.approx(2 * (1 + 9) / 2**9)
    assert mcnemar([1, 0], [1, 0]) == 1


def test_the_interval_is_paired_by_id():
    first, second = result([i * 100.0 for i in range(100)]), result([i * 100.0 + i % 2 * 2 for i in range(100)])
    second.rows.reverse()
    figures = compare(first, second).metrics["x"]
    assert figures["difference"] == 1 and figures["mcnemar_p"] is None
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


def test_result_files_are_strict_json_and_versioned(tmp_path):
    path = tmp_path / "r.json"
    result([1, 0]).save(path)
    assert Result.load(path).metrics == {"x": {"f1": None}}
    path.write_text(json.dumps({"format_version": 2}))
    with pytest.raises(ValueError, match="upgrade"):
        Result.load(path)
    path.write_text('{"format_version": 1, "ta')
    with pytest.raises(ValueError, match="truncated"):
        Result.load(path)


def test_a_format_1_result_still_opens_whole():
    expected = Result(
        "lama", {"model": {"at_1": 0.5}}, [{"id": i, "scores": {"model/at_1": i}} for i in (0, 1)], {"items": 2}
    )
    assert Result.load(FIXTURES / "result-v1.json") == expected
