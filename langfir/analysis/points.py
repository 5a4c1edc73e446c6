"""An analysis's points as a result."""

from collections.abc import Iterable
from typing import Any

from acros_common.results import Result
from langfir.benchmark.experiment import Experiment
from langfir.benchmark.protocol import describe

Point = tuple[dict[str, Any], dict[str, Any]]  # where it lies, and its figures


def as_result(task: str, points: Iterable[Point], experiment: Experiment, **settings: Any) -> Result:
    rows = [{"id": "/".join(map(str, place.values())), **place, "scores": figures} for place, figures in points]
    return Result(task, {row["id"]: row["scores"] for row in rows}, rows, {**describe(experiment), **settings})
