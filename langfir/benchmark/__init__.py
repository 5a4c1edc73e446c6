"""The paper's benchmark: tune every method on a few languages, then test it on all."""

from langfir.benchmark.corpora import LANGUAGES, Splits, read_corpus
from langfir.benchmark.experiment import Experiment
from langfir.benchmark.grid import GRIDS, PRESETS, Grid
from langfir.benchmark.protocol import best_vectors, run_benchmark
from langfir.benchmark.report import markdown_report

__all__ = [
    "GRIDS",
    "LANGUAGES",
    "PRESETS",
    "Experiment",
    "Grid",
    "Splits",
    "best_vectors",
    "markdown_report",
    "read_corpus",
    "run_benchmark",
]
