"""Word-sense disambiguation (section 4.1 of the paper)."""

from acros.wsd.disambiguation import METHODS, RankedGloss, WsdMethod, disambiguate
from acros.wsd.tagging import TaggedWord, tag_senses

__all__ = ["METHODS", "RankedGloss", "TaggedWord", "WsdMethod", "disambiguate", "tag_senses"]
