"""How far confidences are from the share of answers that are right."""

from collections.abc import Sequence

import numpy as np

BINS = 10


def calibration_error(confidences: Sequence[float], is_right: Sequence[bool]) -> float:
    """Return the expected calibration error, over ten bins of equal width."""
    bins = np.minimum((np.array(confidences) * BINS).astype(int), BINS - 1)
    gaps = np.bincount(bins, np.array(confidences) - np.array(is_right))
    return float(np.abs(gaps).sum() / len(bins))
