"""Tell an ACROS model from a plain decoder, and a dictionary from the paper's sense network."""

from typing import cast

from transformers import PreTrainedModel, PreTrainedTokenizerBase

from acros_common.models.batching import require_head
from modeling_acros import DictionarySenseNetwork, SenseNetwork, SensePathway
from reader_acros import ContextReader


def has_senses(model: PreTrainedModel) -> bool:
    """Return whether `model` has a sense pathway."""
    # Not `isinstance`: a model that was loaded as remote code has another class object.
    return model.config.model_type == "acros"


def require_senses(model: PreTrainedModel, remedy: str = "use a model that `acros induce` has trained") -> None:
    """Raise a ValueError that ends in `remedy` if `model` is a plain decoder."""
    if not has_senses(model):
        raise ValueError(f"{type(model).__name__} has no sense pathway; {remedy}")


def has_dictionary(model: PreTrainedModel) -> bool:
    """Return whether `model` has a sense pathway whose network is a dictionary."""
    # A checkpoint's own code may be from before there was a choice.
    return has_senses(model) and getattr(model.config, "sense_network", "paper") != "paper"


def has_reader(model: PreTrainedModel) -> bool:
    """Return whether `model` has a dictionary, and a reader that gives its shares in one pass."""
    return has_dictionary(model) and model.config.sense_network == "meanings"


def dictionary_of(pathway: SensePathway) -> DictionarySenseNetwork:
    """Return the sense network of a pathway that is known to have a dictionary."""
    return cast(DictionarySenseNetwork, pathway.sense_network)


def reader_of(pathway: SensePathway) -> ContextReader:
    """Return the reader of a pathway that is known to have one."""
    return cast(ContextReader, pathway.reader)


def paper_network_of(pathway: SensePathway) -> SenseNetwork:
    """Return the sense network of a pathway that is known to have the paper's."""
    return cast(SenseNetwork, pathway.sense_network)


def is_built(model: PreTrainedModel) -> bool:
    """Return whether the dictionary of `model` has been built, and is no longer the random one that it starts as."""
    return bool(model.pathway.sense_network.state_mean.any())


def require_built(model: PreTrainedModel) -> None:
    """Raise a ValueError if `model` has a dictionary that is still random, whose senses would mean nothing."""
    if has_dictionary(model) and not is_built(model):
        raise ValueError("this dictionary is still random; call acros.build_dictionary(model)")


def backbone_of(model: PreTrainedModel) -> PreTrainedModel:
    """Return the decoder inside an ACROS model, or a plain decoder itself. One without a head is refused."""
    require_head(model)
    return model.backbone if has_senses(model) else model


def tokenizer_for(model: PreTrainedModel, given: PreTrainedTokenizerBase | None) -> PreTrainedTokenizerBase:
    """Return the `given` tokenizer, or else the one that came with the ACROS `model`."""
    if given is not None:
        return given
    if model.tokenizer is None:
        raise ValueError("the model came without a tokenizer; pass one, to a trainer as processing_class")
    return model.tokenizer
