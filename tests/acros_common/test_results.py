import json
import math

import pytest

from acros_common.results import Result
from support.paths import FIXTURES


def test_result_files_are_strict_json_and_versioned(tmp_path):
    path = tmp_path / "r.json"
    Result("wsd", {"x": {"f1": math.nan}}, [{"id": 0, "scores": {"x": 1}}]).save(path)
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
