"""The paper's analyses (sections 5 and 6.4, appendices C and D). Each gives a `Result` with one row a point."""

from langfir.analysis.ablation import directional_ablation
from langfir.analysis.features import dominance, feature_counts, selectivity
from langfir.analysis.sweeps import SWEEPS, sweep

__all__ = ["SWEEPS", "directional_ablation", "dominance", "feature_counts", "selectivity", "sweep"]
