import pytest

import acros
import langfir
from support.tiny import sentences, tiny_backbone, tiny_vector

NEED_A_HEAD = {
    "discover": lambda model, tokenizer: langfir.discover(model, tokenizer, sentences("de"), "de"),
    "complete": lambda model, tokenizer: langfir.complete(model, tokenizer, ["The bank"]),
    "generate": lambda model, tokenizer: langfir.generate(model, tiny_vector()),
    "disambiguate": lambda model, tokenizer: acros.disambiguate(model, tokenizer, "a bank", "bank", ["shore", "firm"]),
}


@pytest.mark.parametrize("name", NEED_A_HEAD)
def test_a_model_without_a_head_is_refused_by_name(name, tokenizer):
    with pytest.raises(ValueError, match="LlamaModel has no language-model head"):
        NEED_A_HEAD[name](tiny_backbone().model, tokenizer)
