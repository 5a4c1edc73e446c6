"""Each baseline on planted data, and the operators that their vectors carry."""

import random

import pytest
import torch
from torch.nn.functional import normalize
from torch.testing import assert_close

import langfir
from langfir import Setting, SteeringVector
from langfir.activations.residuals import read_residuals
from langfir.activations.tokens import random_sequences, tokenize
from langfir.methods import baselines
from langfir.methods.table import STEERING_METHODS
from langfir.serving.gguf_files import export_gguf
from support.paths import FIXTURES
from support.saes import axis_sae
from support.tiny import random_ids, sentences, tiny_backbone

AXES = torch.eye(6)
GERMAN, ENGLISH = sentences("de", 8), sentences("en", 8)


def cloud(mean, spreads, seed=0, count=400):
    return torch.tensor(mean) + torch.tensor(spreads) * torch.randn(count, 6, generator=torch.manual_seed(seed))


def cosine(one, other):
    return (normalize(one, dim=0) @ normalize(other, dim=0)).item()


def test_lda_discounts_the_noisy_axis_that_diffmean_follows():
    spreads = [5.0, 0.3, 1, 1, 1, 1]
    target, source = cloud([6.0, 2, 0, 0, 0, 0], spreads), cloud([0.0] * 6, spreads, seed=1)
    assert cosine(baselines.diffmean(target, source), torch.tensor([6.0, 2, 0, 0, 0, 0])) > 0.99
    assert cosine(baselines.lda(target, source), AXES[1]) > 0.99


def test_pca_keeps_the_means_part_in_the_widest_axes_with_its_sign():
    target = cloud([-4.0, 3, 2, 0, 0, 0], [9.0, 4, 0.1, 0.1, 0.1, 0.1], count=4000)
    assert cosine(baselines.pca(target, 1), -AXES[0]) > 0.99
    assert cosine(baselines.pca(target, 2), torch.tensor([-4.0, 3, 0, 0, 0, 0])) > 0.99


def test_sae_diffmean_subtracts_features_not_residuals():
    target, source = torch.tensor([[3.0, -5, 1, 0, 0, 0]]), torch.tensor([[-7.0, 2, 1, 0, 0, 0]])
    assert baselines.sae_diffmean(target, source, langfir.load_sae(axis_sae(6))).tolist() == [3, -2, 0, 0, 0, 0]


def test_the_gate_fires_where_the_sources_two_features_do():
    module = axis_sae(6)
    module.b_enc.data.fill_(-2)
    target, source = cloud([0.0, 0, 0, 9, 5, 0], [1.0] * 6), cloud([3.0, 0, 4, 9, 0, 0], [1.0] * 6, seed=1)
    gate = baselines.source_gate(target, source, langfir.load_sae(module))
    assert_close(gate, torch.cat([AXES[[2, 0]], torch.full((2, 1), -2.0)], 1), atol=0.05, rtol=0)


def test_zhong_keeps_the_final_means_in_the_dimensions_that_differ_most():
    final, contrast = torch.tensor([[9.0, 1, -2, 4, 5, 6]]), torch.tensor([[9.0, 8, 3, 3, 5, 6]])
    assert baselines.zhong(final, contrast, 2).tolist() == [0, 1, -2, 0, 0, 0]


def test_the_gated_and_overwriting_operators():
    hidden = torch.zeros(1, 2, 32)
    hidden[0, 0, 5], hidden[0, 1, :2] = 3, 7
    gate = torch.cat([torch.eye(32)[5], torch.tensor([-1.0])])[None]
    gated = SteeringVector(torch.eye(32)[0], 0, 4, "de", operator="gate", gate=gate)
    overwriting = SteeringVector(torch.eye(32)[0], 0, 4, "de", operator="overwrite")
    assert gated.operation.changes(1)[gated.layer][0](hidden)[0, :, :2].tolist() == [[4, 0], [7, 7]]
    assert overwriting.operation.changes(1)[overwriting.layer][0](hidden)[0, :, :2].tolist() == [[4, 0], [4, 7]]


@pytest.mark.parametrize("method", STEERING_METHODS)
def test_every_method_saves_loads_and_applies_alike(method, tokenizer, tmp_path):
    model, ids = tiny_backbone(), random_ids(6, 5)
    setting = Setting(method, layer=1, scale=9, top_k=5, threshold=1, anchor=0)
    vector = langfir.make_vector(model, tokenizer, GERMAN, "de", setting, source=ENGLISH, sae=axis_sae())
    loaded, logits = SteeringVector.from_pretrained(vector.save_pretrained(tmp_path)), []
    for one in (vector, loaded):
        with one.apply(model):
            logits.append(model(ids).logits)
    assert loaded.method == method and torch.equal(*logits) and not torch.equal(logits[0], model(ids).logits)
    if method.startswith(("gated", "zhong")):
        with pytest.raises(ValueError, match="can only add"):
            export_gguf(loaded, tmp_path / "de.gguf")


@pytest.mark.filterwarnings("ignore:.*of the variance")
@pytest.mark.parametrize("method", ["sae-free", "langfir", "diffmean"])
def test_discover_and_make_vector_give_the_same_direction(method, tokenizer):
    model = tiny_backbone()
    inputs = {"sae-free": {}, "langfir": {"sae": axis_sae()}, "diffmean": {"contrast": ENGLISH}}[method]
    discovered = langfir.discover(model, tokenizer, GERMAN, "de", layer=1, scale=2.0, seed=5, **inputs)

    shuffled = list(GERMAN)  # discover shuffles, and the order decides which random tokens stand for which sentence.
    random.Random(5).shuffle(shuffled)
    setting = Setting(method, layer=1, scale=2.0, seed=5)
    made = langfir.make_vector(model, tokenizer, shuffled, "de", setting, source=ENGLISH, sae=axis_sae())
    assert (discovered.method, discovered.scale) == (made.method, made.scale)
    assert torch.equal(discovered.direction, made.direction)


def test_zhongs_methods_write_the_last_layers_means_times_the_scale(tokenizer):
    model = tiny_backbone(num_hidden_layers=3)
    own, english = (read_residuals(model, tokenizer, tokenize(model, tokenizer, t), [0, 2]) for t in (GERMAN, ENGLISH))
    for method, contrast in (("zhong-mono", own[0]), ("zhong-parallel", english[2])):
        setting = Setting(method, layer=1, scale=0.6, top_k=4, anchor=0)
        vector = langfir.make_vector(model, tokenizer, GERMAN, "de", setting, source=ENGLISH)
        assert_close(vector.scale * vector.direction, 0.6 * baselines.zhong(own[2].means(), contrast.means(), 4))


def test_without_the_filter_langfir_keeps_the_features_of_random_tokens(tokenizer):
    kept, all_of_them = (
        langfir.make_vector(tiny_backbone(), tokenizer, GERMAN, "de", Setting("langfir", 1, filtered=f), sae=axis_sae())
        for f in (True, False)
    )
    assert {f.index for f in kept.features} < {f.index for f in all_of_them.features}


def test_random_sequences_can_be_shorter_or_longer(tokenizer):
    rows = [random_sequences(tokenizer, [[0, *[7] * 7]], 0, length)[0] for length in (0.01, 0.5, 2)]
    assert [(len(row), row[0], min(row[1:]) > 0) for row in rows] == [(2, 0, True), (4, 0, True), (16, 0, True)]


@pytest.mark.parametrize(("method", "message"), [("lda", "source"), ("langfir", "SAE"), ("none", "no vector")])
def test_a_method_says_what_it_lacks(method, message, tokenizer):
    with pytest.raises(ValueError, match=message):
        langfir.make_vector(tiny_backbone(), tokenizer, GERMAN, "de", Setting(method))


def test_format_2_vectors_still_open_whole():
    gated, overwriting = (SteeringVector.from_pretrained(FIXTURES / "vector-v2", code) for code in ("de", "fr"))
    assert (gated.operator, gated.gate.tolist(), gated.license) == ("gate", [[1, 0, 0, -2]], "mit")
    assert (overwriting.operator, (overwriting.scale * overwriting.direction).tolist()) == ("overwrite", [0, 5, 0])
