"""Is a difference between two systems real? Paired tests and intervals on the rows of results."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import stats

from acros_common.results import Result

PAPERS_SEED = 20260514


def mcnemar(first: Sequence[float], second: Sequence[float]) -> float:
    """The exact two-sided p-value, for two lists of 0 and 1."""
    wins, losses = int(np.greater(first, second).sum()), int(np.less(first, second).sum())
    return float(stats.binomtest(wins, wins + losses).pvalue) if wins + losses else 1.0


def spearman(first: Any, second: Any) -> Any:
    """Along the last axis."""
    return stats.pearsonr(stats.rankdata(first, axis=-1), stats.rankdata(second, axis=-1), axis=-1).statistic


def compare(
    first: Result, second: Result, names: tuple[str, str] | None = None, resamples: int = 10_000, seed: int = 0
) -> Result:
    """The second result less the first, with 95% paired bootstrap intervals, and McNemar's p for 0-1 scores.

    Every score that both have is compared, or else the first's `names[0]` with the second's `names[1]`.
    """
    if first.task != second.task:
        raise ValueError(f"the results are of different tasks, {first.task} and {second.task}")
    others = {row["id"]: row for row in second.rows}
    if set(others) != {row["id"] for row in first.rows} or len(others) < 2:
        raise ValueError(
            f"the results have {len(first.rows)} and {len(others)} items, which must be the same two or more; "
            "evaluate both on the same data with the same --limit"
        )
    sides = first.rows, [others[row["id"]] for row in first.rows]
    known = [list(rows[0]["scores"]) for rows in sides]
    pairs = [names] if names else [(name, name) for name in known[0] if name in known[1]]
    if not pairs or any(name not in has for pair in pairs for name, has in zip(pair, known, strict=True)):
        raise ValueError(f"choose a score of each result with --scores: from {known[0]}, and from {known[1]}")
    metrics = {
        a if a == b else f"{b} - {a}": _difference(_Column(sides[0], a), _Column(sides[1], b), resamples, seed)
        for a, b in pairs
    }
    return Result(first.task, metrics, [], {"items": len(others), "resamples": resamples, "seed": seed})


def average(results: Sequence[Result], resamples: int = 10_000, seed: int = PAPERS_SEED) -> Result:
    """Each score's mean over results, such as one a language, whatever their sizes.

    Its 95% interval resamples the items within each result: the paper's language-balanced bootstrap.
    """
    if len(tasks := {result.task for result in results}) != 1 or any(len(result.rows) < 2 for result in results):
        raise ValueError(f"give results of one task, with two items or more each; these are of {', '.join(tasks)}")
    names = [name for name in results[0].rows[0]["scores"] if all(name in r.rows[0]["scores"] for r in results)]
    metrics = {name: _mean([_Column(result.rows, name) for result in results], resamples, seed) for name in names}
    return Result(results[0].task, metrics, [], {"resamples": resamples, "seed": seed})


class _Column:
    """One score of every row, and the figure that its task makes of some of them."""

    def __init__(self, rows: Sequence[dict[str, Any]], name: str) -> None:
        self.values = np.array([row["scores"][name] for row in rows], dtype=float)
        tokens = [r["tokens"].get(name) if isinstance(r.get("tokens"), dict) else r.get("tokens") for r in rows]
        self.tokens = None if tokens[0] is None else np.array(tokens)
        self.human = np.array([row["human"] for row in rows]) if "human" in rows[0] else None

    def figure(self, items: Any) -> Any:
        if self.tokens is not None:
            return np.exp(self.values[items].sum(-1) / self.tokens[items].sum(-1))
        return self.values[items].mean(-1) if self.human is None else spearman(self.values[items], self.human[items])


def _interval(statistic: Any, samples: Sequence[Any], resamples: int, seed: int) -> dict[str, float]:
    low, high = stats.bootstrap(
        samples, statistic, n_resamples=resamples, batch=500, method="percentile", random_state=seed
    ).confidence_interval
    return {"low": float(low), "high": float(high)}


def _mean(columns: Sequence[_Column], resamples: int, seed: int) -> dict[str, float]:
    def mean(*samples: Any, axis: int = -1) -> Any:
        return np.mean([column.figure(items.astype(int)) for column, items in zip(columns, samples, strict=True)], 0)

    samples = [np.arange(len(column.values)) for column in columns]
    return {"value": float(mean(*samples)), **(_interval(mean, samples, resamples, seed) if resamples else {})}


def _difference(first: _Column, second: _Column, resamples: int, seed: int) -> dict[str, Any]:
    def difference(items: Any, axis: int = -1) -> Any:
        return second.figure(items.astype(int)) - first.figure(items.astype(int))

    items = np.arange(len(first.values))
    binary = np.isin([first.values, second.values], (0, 1)).all()
    return {
        "first": float(first.figure(items)),
        "second": float(second.figure(items)),
        "difference": float(difference(items)),
        **_interval(difference, [items], resamples, seed),
        "mcnemar_p": mcnemar(first.values.tolist(), second.values.tolist()) if binary else None,
    }
