"""Is a difference between two systems real? Paired tests and intervals on the rows of results."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from acros_common.json_types import JsonObject
from acros_common.results import Result

PAPERS_SEED = 20260514
RESAMPLES_A_BATCH = 500


def compare(
    first: Result, second: Result, names: tuple[str, str] | None = None, resamples: int = 10_000, seed: int = 0
) -> Result:
    """Return the second result less the first, with 95% paired bootstrap intervals, and McNemar's p for 0-1 scores.

    Every score that both have is compared, or else the first's `names[0]` with the second's `names[1]`.

    Example:
        >>> print(compare(Result.load("before.json"), Result.load("after.json")))
    """
    if first.task != second.task:
        raise ValueError(f"the results are of different tasks, {first.task} and {second.task}")
    second_by_id = {row["id"]: row for row in second.rows}
    if set(second_by_id) != {row["id"] for row in first.rows} or len(second_by_id) < 2:
        raise ValueError(
            f"the results have {len(first.rows)} and {len(second_by_id)} items, which must be the same two or more; "
            "evaluate both on the same data with the same --limit"
        )
    second_rows = [second_by_id[row["id"]] for row in first.rows]

    metrics = {}
    for first_name, second_name in _names_to_compare(first.rows[0], second_rows[0], names):
        label = first_name if first_name == second_name else f"{second_name} - {first_name}"
        first_column = _ScoreColumn(first.rows, first_name)
        second_column = _ScoreColumn(second_rows, second_name)
        metrics[label] = _difference(first_column, second_column, resamples, seed)
    return Result(first.task, metrics, [], {"items": len(second_by_id), "resamples": resamples, "seed": seed})


def average(results: Sequence[Result], resamples: int = 10_000, seed: int = PAPERS_SEED) -> Result:
    """Return each score's mean over `results`, such as one a language, which count alike whatever their sizes.

    Its 95% interval resamples the items within each result: the paper's language-balanced bootstrap. With
    `resamples=0` there is no interval.

    Example:
        >>> print(average([Result.load("id.json"), Result.load("sw.json")]))
    """
    tasks = {result.task for result in results}
    if len(tasks) != 1 or any(len(result.rows) < 2 for result in results):
        raise ValueError(f"give results of one task, with two items or more each; these are of {', '.join(tasks)}")
    metrics = {}
    for name in results[0].rows[0]["scores"]:
        if all(name in result.rows[0]["scores"] for result in results):
            columns = [_ScoreColumn(result.rows, name) for result in results]
            metrics[name] = _mean(columns, resamples, seed)
    return Result(results[0].task, metrics, [], {"resamples": resamples, "seed": seed})


def mcnemar(first: Sequence[float], second: Sequence[float]) -> float:
    """Return the exact two-sided p-value of McNemar's test, for two lists of 0 and 1."""
    wins = int(np.greater(first, second).sum())
    losses = int(np.less(first, second).sum())
    if wins + losses == 0:
        return 1.0
    return float(stats.binomtest(wins, wins + losses).pvalue)


def spearman(first: ArrayLike, second: ArrayLike) -> np.ndarray:
    """Return Spearman's rank correlation along the last axis. The other axes broadcast."""
    return stats.pearsonr(stats.rankdata(first, axis=-1), stats.rankdata(second, axis=-1), axis=-1).statistic


class _ScoreColumn:
    """One score of every row, and the figure that its task makes of some of them."""

    def __init__(self, rows: Sequence[JsonObject], name: str) -> None:
        self.values = np.array([row["scores"][name] for row in rows], dtype=float)
        tokens = [_token_count(row, name) for row in rows]
        self.tokens = None if tokens[0] is None else np.array(tokens)
        self.ratings = np.array([row["human"] for row in rows]) if "human" in rows[0] else None

    def figure(self, items: np.ndarray) -> np.ndarray:
        """Return the perplexity, correlation or mean over the rows whose indices are on the last axis of `items`."""
        items = items.astype(int)  # SciPy's bootstrap may hand them over as floats.
        values = self.values[items]
        if self.tokens is not None:
            return np.exp(values.sum(-1) / self.tokens[items].sum(-1))
        if self.ratings is not None:
            return spearman(values, self.ratings[items])
        return values.mean(-1)


def _token_count(row: JsonObject, name: str) -> int | None:
    """Return how many tokens the score `name` is summed over, or None if it is not a loss."""
    tokens = row.get("tokens")
    return tokens.get(name) if isinstance(tokens, dict) else tokens


def _names_to_compare(
    first_row: JsonObject, second_row: JsonObject, chosen: tuple[str, str] | None
) -> list[tuple[str, str]]:
    first_names = list(first_row["scores"])
    second_names = list(second_row["scores"])
    wanted = [chosen] if chosen else [(name, name) for name in first_names]
    found = [(first, second) for first, second in wanted if first in first_names and second in second_names]
    if not found:
        raise ValueError(f"choose a score of each result with --scores: from {first_names}, and from {second_names}")
    return found


def _mean(columns: Sequence[_ScoreColumn], resamples: int, seed: int) -> dict[str, float]:
    def mean(*samples: np.ndarray, axis: int = -1) -> np.ndarray:
        return np.mean([column.figure(items) for column, items in zip(columns, samples, strict=True)], axis=0)

    samples = [np.arange(len(column.values)) for column in columns]
    figures = {"value": float(mean(*samples))}
    if resamples:
        figures |= _interval(mean, samples, resamples, seed)
    return figures


def _difference(first: _ScoreColumn, second: _ScoreColumn, resamples: int, seed: int) -> JsonObject:
    def difference(items: np.ndarray, axis: int = -1) -> np.ndarray:
        return second.figure(items) - first.figure(items)

    items = np.arange(len(first.values))
    binary = np.isin([first.values, second.values], (0, 1)).all()
    return {
        "first": float(first.figure(items)),
        "second": float(second.figure(items)),
        "difference": float(difference(items)),
        **_interval(difference, [items], resamples, seed),
        "mcnemar_p": mcnemar(first.values.tolist(), second.values.tolist()) if binary else None,
    }


def _interval(
    statistic: Callable[..., np.ndarray], samples: Sequence[np.ndarray], resamples: int, seed: int
) -> dict[str, float]:
    """Return the 95% percentile interval. SciPy gives `statistic` whole batches of resamples, as it takes an `axis`."""
    interval = stats.bootstrap(
        samples, statistic, n_resamples=resamples, batch=RESAMPLES_A_BATCH, method="percentile", random_state=seed
    ).confidence_interval
    return {"low": float(interval.low), "high": float(interval.high)}
