import pytest

import langfir
from support.tiny import sentences, tiny_backbone, tiny_vector


def test_blocks_with_several_streams_are_refused_by_name(tokenizer):
    model = tiny_backbone(altup_num_inputs=4)
    with pytest.raises(ValueError, match="several residual streams"):
        langfir.discover(model, tokenizer, sentences("de"), "de", layer=0, scale=1.0)
    with pytest.raises(ValueError, match="several residual streams"), tiny_vector().apply(model):
        pass
