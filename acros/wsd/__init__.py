"""Word-sense disambiguation (section 4.1 of the paper)."""

from acros.wsd.conllu_files import read_conllu
from acros.wsd.counting import SenseCount, count_senses
from acros.wsd.disambiguation import RankedGloss, Ranking, disambiguate
from acros.wsd.methods import METHODS, WsdMethod
from acros.wsd.tagging import RunnerUp, TaggedWord, tag_senses

__all__ = [
    "METHODS",
    "RankedGloss",
    "Ranking",
    "RunnerUp",
    "SenseCount",
    "TaggedWord",
    "WsdMethod",
    "count_senses",
    "disambiguate",
    "read_conllu",
    "tag_senses",
]
