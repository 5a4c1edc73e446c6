"""The paper's benchmark: tune every method on a few languages, then test it on all."""

from langfir.benchmark.corpora import LANGUAGES, Splits, read_corpus
from langfir.benchmark.experiment import Experiment
from langfir.benchmark.grid import GRIDS, Grid
from langfir.benchmark.presets import PRESETS
from langfir.benchmark.protocol import run_benchmark
from langfir.benchmark.report import markdown_report
from langfir.benchmark.tuning import best_vectors, tune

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
    "tune",
]
