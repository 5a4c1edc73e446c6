"""Word-sense disambiguation (section 4.1 of the paper)."""

from acros.wsd.disambiguation import METHODS, RankedGloss, disambiguate

__all__ = ["METHODS", "RankedGloss", "disambiguate"]
