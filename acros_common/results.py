"""An evaluation's result, and its file."""

import itertools
import json
import math
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path

from acros_common.json_types import JsonObject
from storage_acros import Kind, check_version, write_text

FORMAT_VERSION = 1
RESULT = Kind("a result", lambda path: Result.load(path))


@dataclass
class Result:
    """What an evaluation measured. `print` shows it as a table.

    `metrics` maps a system (the model, a control or a method) to its figures.

    `rows` has one entry an item, with an `id` and `scores` by name. A row may also have `tokens`, if its scores are
    losses summed over that many (by name, if only some are), or `human`, if they are to be correlated with that rating.
    `settings` records how the task was run.

    Example:
        >>> result.save("lama.json")
        >>> Result.load("lama.json").metrics["model"]["mrr"]
    """

    task: str
    metrics: dict[str, JsonObject]
    rows: list[JsonObject] = field(repr=False)
    settings: JsonObject = field(default_factory=dict)

    def __str__(self) -> str:
        columns = list(dict.fromkeys(itertools.chain(*self.metrics.values())))
        table = [[self.task, *columns]]
        for system, figures in self.metrics.items():
            cells = [_cell(figures.get(column)) for column in columns]
            table.append([system, *cells])
        return aligned(table)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the result to `path` as strict JSON, whole or not at all."""
        content = _without_nan({"format_version": FORMAT_VERSION, **asdict(self)})
        write_text(path, json.dumps(content, ensure_ascii=False) + "\n", RESULT)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Result":
        """Return the result that `save` wrote to `path`."""
        damaged = ValueError(f"{path} is truncated or not a result; write one with `acros eval --output`")
        try:
            content = json.loads(Path(path).expanduser().read_bytes())
            version = int(content["format_version"])
        except (ValueError, KeyError, TypeError) as error:
            raise damaged from error
        check_version(path, version, FORMAT_VERSION)
        try:
            return cls(content["task"], content["metrics"], content["rows"], content["settings"])
        except KeyError as error:
            raise damaged from error


def _cell(value: object) -> str:
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.4g}"
    return str(value)


def aligned(table: list[list[str]]) -> str:
    """Return rows of cells as lines of text, with each column as wide as its widest cell."""
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table]
    return "\n".join(lines)


def _without_nan(value: object) -> object:
    """JSON has no NaN, so a figure that is undefined is null."""
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_nan(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value
