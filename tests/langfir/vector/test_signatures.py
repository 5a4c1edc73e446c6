import pytest
import torch

import langfir
from langfir.activations.identity import identity_of
from support.tiny import tiny_acros, tiny_backbone, tiny_vector, with_lora


def named(name, model):
    model.config.name_or_path = name
    return model


def changed(model, change):
    for weight in model.parameters():
        weight.data = change(weight.data)
    return model


def resized(model):
    model.resize_token_embeddings(model.config.vocab_size + 8, mean_resizing=False)
    return model


@pytest.fixture
def vector(tmp_path):
    tiny_vector(**identity_of(named("final", tiny_backbone()))).save_pretrained(tmp_path)
    return langfir.SteeringVector.from_pretrained(tmp_path)


def test_another_model_of_the_same_name_is_refused(vector):
    with pytest.raises(ValueError, match="other weights; .*langfir discover"):
        vector.apply(named("final", tiny_backbone(seed=3)))


@pytest.mark.filterwarnings("error:the de vector")
@pytest.mark.parametrize(
    "make",
    [
        lambda: named("renamed", tiny_backbone()).to(torch.bfloat16),
        lambda: named("renamed", tiny_backbone()).half(),
        lambda: with_lora(named("renamed", tiny_backbone())),
        lambda: resized(tiny_backbone()),
        tiny_acros,
        lambda: changed(named("final", tiny_backbone()), lambda w: w + 0.1 * w.std() * torch.randn_like(w)),
        lambda: changed(tiny_backbone(), lambda w: (w / w.abs().max() * 7).round() * w.abs().max() / 7),
    ],
)
def test_its_own_model_works_however_it_is_stored_wrapped_or_tuned(vector, make):
    vector.apply(make())


def test_a_fine_tune_of_another_name_is_warned_of(vector):
    with pytest.warns(UserWarning, match="made for final, not tuned"):
        vector.apply(changed(named("tuned", tiny_backbone()), lambda weight: weight + 0.01))
