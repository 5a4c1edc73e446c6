import math
import statistics

import pytest
import sae_lens
import torch
from torch.nn.functional import normalize
from torch.testing import assert_close

import langfir
from acros_common.repetition import repetition
from langfir.activations.layers import changing_output
from langfir.activations.residuals import Residuals, ordinary_tokens, random_sequences, read_residuals
from langfir.discovery import calibration
from langfir.discovery.search import find_direction
from langfir.sae.loading import layer_of_hook
from support.saes import axis_sae
from support.tiny import FAMILIES, sentences, tiny_acros, tiny_backbone, tiny_tokenizer, tiny_vector

GERMAN = sentences("de")


@pytest.fixture(scope="module")
def sae_folder(tmp_path_factory):
    folder, texts = tmp_path_factory.mktemp("saes") / "small", GERMAN + sentences("es")
    langfir.train_sae(tiny_backbone(), tiny_tokenizer(), texts, folder, layer=1, width=64, k=12, steps=150)
    return folder


def test_planted_features_give_the_papers_direction():
    own, chance = torch.zeros(2, 10, 6)
    own[:, 0], chance[:8, 0] = 9, 1  # frequent in both
    own[:, 1], chance[:7, 1] = 2, 1  # just too rare at random
    own[:8, 2] = 5  # just frequent enough
    own[:7, 3] = 50  # too rare
    own[:, 4] = 1
    sae, samples = langfir.load_sae(axis_sae(6)), [Residuals(rows, torch.arange(10)) for rows in (own, chance)]
    direction, features = find_direction(*samples, sae, 0.8, 100)
    assert [(f.index, f.frequency, f.random_frequency) for f in features] == [(2, 0.8, 0), (1, 1, 0.7), (4, 1, 0)]
    assert direction.tolist() == [0, 2, 4, 0, 1, 0]
    assert find_direction(*samples, sae, 0.8, 1)[0].tolist() == [0, 0, 4, 0, 0, 0]
    with pytest.raises(ValueError, match="no feature survives.*lower threshold"):
        find_direction(samples[0], samples[0], sae, 0.8, 100)


def test_random_sequences_match_lengths_and_hold_only_text(tokenizer):
    tokenizer.add_tokens(["<unused7>"])
    sequences = [[0, 5, 6], [0, *[7] * 3000]]
    drawn = random_sequences(tokenizer, sequences, seed=1)
    assert [(len(row), row[0]) for row in drawn] == [(3, 0), (3001, 0)]
    assert set(drawn[1][1:]) <= set(ordinary_tokens(tokenizer).tolist())
    text = tokenizer.decode(drawn[1][1:])
    assert text.isprintable() and not any(bad in text for bad in ("\ufffd", "<end>", "<unused7>"))
    assert drawn == random_sequences(tokenizer, sequences, seed=1) != random_sequences(tokenizer, sequences, seed=2)


def test_means_ignore_padding_bos_and_outliers_and_later_blocks_do_not_run(tokenizer):
    model, sequences = tiny_backbone(), [[0, 5, 6, 7], [0, 8, 9, 10, 11, 12, 13]]
    alone = [model(torch.tensor([ids]), output_hidden_states=True).hidden_states[1][0] for ids in sequences]
    model.model.layers[1].register_forward_pre_hook(lambda *_: pytest.fail("the later block ran"))
    model.model.layers[0].mlp.register_forward_hook(lambda *hook: hook[2].index_fill(1, torch.tensor([1]), 1e4))
    means = read_residuals(model, tokenizer, sequences, [0])[0].means()
    assert_close(means, torch.stack([states[2:].mean(0) for states in alone]))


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


def test_a_model_that_knows_no_language_gets_a_vector_and_a_warning(tokenizer, monkeypatch):
    monkeypatch.setattr(calibration, "continue_texts", lambda model, tokenizer, prompts, *a, **k: prompts)
    with pytest.warns(UserWarning, match="may not know the language"):
        vector = langfir.discover(tiny_backbone(num_hidden_layers=8), tokenizer, sentences("id"), "id")
    assert {row["layer"] for row in vector.settings["calibration"]} == {3, 4, 5}


def test_calibration_prefers_fluent_text_to_english_silence_and_loops(tokenizer, monkeypatch):
    german = sentences("de", 101)
    writes = {1: sentences("en")[0], 2: "", 3: german[100], 4: "und die der sich " * 5}
    monkeypatch.setattr(calibration, "continue_texts", lambda m, t, p, rows, **k: [writes[row.scale] for row in rows])
    candidates = [tiny_vector(scale=scale) for scale in writes]
    best, table = calibration.choose(None, tokenizer, candidates, german[:80], german[80:100], False, False)
    assert best.scale == 3 and {row["score"] for row in table if row["scale"] != 3} == {0}


@pytest.mark.parametrize("language", ["es", "fr", "de", "id"])
def test_spelling_tells_a_language_from_english(language):
    own, english = sentences(language, 100), sentences("en", 100)
    spelling = calibration.Spelling(own[:80], english[:80])
    assert statistics.fmean(map(spelling, own[80:])) > 0 > max(map(spelling, english[80:]))


def test_repetition():
    assert [repetition(text) for text in ("", "abcd", "ababab")] == [0, 0, 0.5]


def test_a_trained_sae_serves_from_a_folder_and_from_the_hub(sae_folder, hub, tokenizer):
    files = {path.name: path.read_bytes() for path in sae_folder.iterdir()}
    hub.repos["me/sae"] = {**files, **{f"layer_1/{name}": content for name, content in files.items()}}
    options = {"model": tiny_backbone(), "tokenizer": tokenizer, "sentences": GERMAN, "language": "de", "scale": 1.0}
    vector = langfir.discover(**options, sae=sae_folder, threshold=0.6)
    assert (vector.method, vector.layer, vector.sae) == ("langfir", 1, "small")
    assert vector.settings["variance_explained"] > 0.5 and f"feature {vector.features[0].index}" in str(vector)
    for sae in ("me/sae", ("me/sae", "layer_{layer}")):
        assert langfir.discover(**options, sae=sae, layer=1, threshold=0.6).features == vector.features


@pytest.mark.parametrize(
    ("release", "sae_id", "expected"),
    [
        ("gemma-scope-2-1b-pt-res-all", "layer_{layer}_width_16k_l0_small", "layer_17_width_16k_l0_small"),
        ("gemma-scope-2-4b-pt-res-all", "layer_{layer}_width_16k_l0_small", "layer_17_width_16k_l0_small"),
        ("llama_scope_lxr_8x", "l{layer}r_8x", "l17r_8x"),
    ],
)
def test_the_papers_names_are_sae_lens_releases(release, sae_id, expected, monkeypatch):
    known = sae_lens.loading.pretrained_saes_directory.get_pretrained_saes_directory()

    def download(release, sae_id):
        assert sae_id in known[release].saes_map
        return axis_sae(hook="blocks.17.hook_resid_post")

    monkeypatch.setattr(sae_lens.SAE, "from_pretrained", download)
    assert langfir.load_sae(release, sae_id, layer=17).name == f"{release}/{expected}"


def test_the_layer_follows_from_the_hook_name():
    names = ("blocks.5.hook_resid_post", "blocks.5.hook_resid_pre", "model.layers.7")
    assert [layer_of_hook(name) for name in names] == [5, 4, 7]
    for name in ("blocks.0.hook_resid_pre", "blocks.5.hook_mlp_out", None):
        with pytest.raises(ValueError, match="no block's output"):
            layer_of_hook(name)


def test_an_sae_of_centred_activations_gets_them():
    sae = langfir.load_sae(axis_sae(2, model_from_pretrained_kwargs={"center_writing_weights": True}))
    assert sae.encode(torch.tensor([[5.0, 3.0]])).tolist() == [[1, 0]]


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
    with changing_output(model.model.layers[0], lambda h: h * math.inf), pytest.raises(ValueError, match="float32"):
        langfir.discover(model, tokenizer, GERMAN, "de", layer=1, scale=1.0)


def test_contrast_gives_diffmean(tokenizer):
    model, english = tiny_backbone(), sentences("en")
    there, back = (
        langfir.discover(model, tokenizer, own, "de", layer=0, scale=1.0, contrast=other)
        for own, other in ((GERMAN, english), (english, GERMAN))
    )
    assert there.method == "diffmean"
    assert_close(there.direction, -back.direction)
