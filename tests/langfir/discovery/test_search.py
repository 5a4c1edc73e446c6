import math

import pytest
import torch
from torch.nn.functional import normalize
from torch.testing import assert_close

import langfir
from acros_common.hooks import changing_outputs
from langfir.activations.tokens import ordinary_tokens, random_sequences
from langfir.discovery import calibration, search
from support.saes import axis_sae
from support.tiny import FAMILIES, sentences, tiny_acros, tiny_backbone

GERMAN = sentences("de")


def test_without_an_sae_the_direction_is_the_mean_less_the_random_mean(tokenizer):
    model = tiny_backbone()
    vector = langfir.discover(model, tokenizer, GERMAN[:1], "de", layer=0, relative_scale=0.5)
    ids = tokenizer(GERMAN[:1]).input_ids
    own, chance = (
        model(torch.tensor(rows), output_hidden_states=True).hidden_states[1][0]
        for rows in (ids, random_sequences(tokenizer, ids, 0))
    )
    assert_close(vector.direction, normalize(own.mean(0) - chance.mean(0), dim=0))
    assert (vector.method, vector.scale) == ("sae-free", pytest.approx(own.norm(dim=-1).median().item() / 2))
    pool = ordinary_tokens(tokenizer)
    assert vector.promotes[0] == tokenizer.decode(pool[model.lm_head(vector.direction)[pool].argmax()])


@pytest.mark.parametrize("family", [*FAMILIES, "acros"])
def test_discovery_is_seeded_on_every_family(family, tokenizer):
    model = tiny_acros() if family == "acros" else tiny_backbone(family).train()
    first, again, other = (
        langfir.discover(model, tokenizer, GERMAN[:3], "de", None, 1, 2.0, seed=s) for s in (0, 0, 1)
    )
    assert torch.equal(first.direction, again.direction) and not torch.equal(first.direction, other.direction)
    assert model.training == (family != "acros")


def test_a_model_that_knows_no_language_is_refused_with_the_best_attempt(tokenizer, monkeypatch):
    monkeypatch.setattr(calibration, "continue_texts", lambda model, tokenizer, prompts, *a, **k: prompts)
    model = tiny_backbone(num_hidden_layers=8)
    with pytest.raises(ValueError, match=r"may not know the language .* --layer \d --scale "):
        langfir.discover(model, tokenizer, sentences("id"), "id")
    monkeypatch.setattr(search, "WEAK_SCORE", -math.inf)
    vector = langfir.discover(model, tokenizer, sentences("id"), "id")
    assert {row["layer"] for row in vector.settings["calibration"]} == {3, 4, 5}


def test_a_badly_fitting_sae_gives_a_warning(tokenizer):
    with pytest.warns(UserWarning, match="of the variance"):
        langfir.discover(tiny_backbone(), tokenizer, GERMAN, "de", axis_sae(), scale=1.0)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sae": axis_sae(8)}, "width 8"),
        ({"sae": axis_sae(), "layer": 0}, "reads layer 1"),
        ({"layer": 9}, "use 0-1"),
        ({"sentences": GERMAN[:3]}, "10 sentences or more"),
        ({"sentences": []}, "no text"),
        ({"scale": 1, "relative_scale": 1}, "give one"),
        ({"top_k": 5}, "has no SAE"),
        ({"threshold": 80}, "threshold=80"),
    ],
)
def test_bad_input_is_refused_before_the_model_runs(options, message, tokenizer):
    model = tiny_backbone()
    model.register_forward_pre_hook(lambda *_: pytest.fail("the model ran"))
    with pytest.raises(ValueError, match=message):
        langfir.discover(model, tokenizer, **{"sentences": GERMAN, "language": "de", **options})


def test_activations_that_are_not_finite_are_named(tokenizer):
    model = tiny_backbone()
    with (
        changing_outputs(model, {model.model.layers[0]: lambda h: h * math.inf}),
        pytest.raises(ValueError, match="float32"),
    ):
        langfir.discover(model, tokenizer, GERMAN, "de", layer=1, scale=1.0)


def test_contrast_gives_diffmean(tokenizer):
    model, english = tiny_backbone(), sentences("en")
    there, back = (
        langfir.discover(model, tokenizer, own, "qaa", layer=0, scale=1.0, contrast=other)
        for own, other in ((GERMAN, english), (english, GERMAN))
    )
    assert there.method == "diffmean"
    assert_close(there.direction, -back.direction)
