"""An evaluation's result, and its file."""

import json
import math
import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from acros_common.atomic import write_text

FORMAT_VERSION = 1


@dataclass
class Result:
    """`metrics` maps a system (the model, a control or a method) to its figures.

    `rows` has one entry an item, with an `id` and `scores` by name. A row may also have `tokens`, if its scores are
    losses summed over that many (by name, if only some are), or `human`, if they are to be correlated with that rating.
    """

    task: str
    metrics: dict[str, dict[str, Any]]
    rows: list[dict[str, Any]] = field(repr=False)
    settings: dict[str, Any] = field(default_factory=dict)

    def __str__(self) -> str:
        columns = list(dict.fromkeys(name for figures in self.metrics.values() for name in figures))
        table = [[self.task, *columns]]
        table += [[system, *(_cell(figures.get(c)) for c in columns)] for system, figures in self.metrics.items()]
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)

    def save(self, path: str | os.PathLike[str]) -> None:
        content = _without_nan({"format_version": FORMAT_VERSION, **asdict(self)})
        write_text(path, json.dumps(content, ensure_ascii=False) + "\n")

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Result":
        try:
            content = json.loads(Path(path).read_bytes())
            version = int(content["format_version"])
            if version <= FORMAT_VERSION:
                return cls(*(content[key] for key in ("task", "metrics", "rows", "settings")))
        except (ValueError, KeyError, TypeError) as error:
            raise ValueError(f"{path} is truncated or not a result; write one with `acros eval --output`") from error
        raise ValueError(
            f"{path} has format_version={version}, but this code reads up to {FORMAT_VERSION}; upgrade acros-langfir"
        )


def _cell(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "-" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)


def _without_nan(value: Any) -> Any:
    """JSON has no NaN, so a figure that is undefined is null."""
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_nan(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
