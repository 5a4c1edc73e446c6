"""An analysis's points as a result."""

from collections.abc import Iterable
from typing import NamedTuple

from acros_common.json_types import JsonObject
from acros_common.results import Result
from langfir.benchmark.experiment import Experiment


class Point(NamedTuple):
    """One measurement: where it lies, such as `{"language": "de", "rank": 1}`, and the figures found there."""

    place: JsonObject
    figures: JsonObject


def as_result(task: str, points: Iterable[Point], experiment: Experiment, **settings: object) -> Result:
    """Return a result with a row for each point, named by its place ("de/1"). `settings` are recorded with it."""
    metrics = {}
    rows = []
    for point in points:
        name = "/".join(map(str, point.place.values()))
        metrics[name] = point.figures
        rows.append({"id": name, **point.place, "scores": point.figures})
    return Result(task, metrics, rows, {**experiment.describe(), **settings})
