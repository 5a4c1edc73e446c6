from dataclasses import replace

import pytest
from sae_lens.loading.pretrained_saes_directory import get_pretrained_saes_directory

import langfir
from langfir import Setting
from langfir.activations import store
from langfir.benchmark import GRIDS, PRESETS, Experiment, Grid, best_vectors, decoding, read_corpus, run_benchmark
from langfir.benchmark import experiment as experiment_module
from langfir.benchmark.experiment import PROMPT
from langfir.benchmark.metrics import first_line
from langfir.sae import LayerSAEs
from support.saes import axis_sae
from support.tiny import sentences, tiny_acros, tiny_backbone, tiny_tokenizer, tiny_vector

GRID = Grid(layers=(0, 1), absolute_scales=(1, 2, 3))


class Exact:
    """A language identifier that knows the embedded sentences."""

    def is_in(self, text, language):
        return text in sentences(language, 150)


def make_experiment(flores, model=None, seed=0, saes=None, **options):
    corpus, options = read_corpus(str(flores), ["de", "es"], 4, 2, 3, seed), {"max_new_tokens": 3, **options}
    return Experiment(model or tiny_backbone(), tiny_tokenizer(), corpus, Exact(), saes, progress=False, **options)


@pytest.fixture
def generated(monkeypatch):
    """The vectors that have been generated with."""
    seen = []

    def translate(model, tokenizer, prompts, vectors, *sizes):
        for vector, lines in zip(vectors, decoding.translate(model, tokenizer, prompts, vectors, *sizes), strict=True):
            seen.append(vector)
            yield lines

    monkeypatch.setattr(experiment_module, "translate", translate)
    return seen


@pytest.mark.parametrize("family", ["llama", "gpt2", "gemma3", "acros"])
def test_shared_prompts_and_dropped_rows_change_no_output(family, tokenizer, monkeypatch):
    monkeypatch.setattr(decoding, "FEWEST_PROMPTS", 2)
    model = tiny_acros() if family == "acros" else tiny_backbone(family)
    model.generation_config.eos_token_id = list(range(0, 600, 15))  # So that rows end at different times.
    prompts = [sentence[: 40 - 7 * n] for n, sentence in enumerate(sentences("en", 5))]
    vectors = [tiny_vector(), None, tiny_vector(seed=1, layer=1, operator="overwrite"), tiny_vector(seed=2)]

    def alone(prompt, vector):
        ids = tokenizer(prompt, return_tensors="pt").input_ids
        new = langfir.generate(model, vector, ids, max_new_tokens=14, do_sample=False)[0, ids.shape[1] :].tolist()
        return first_line(tokenizer.decode(new if new[-1] % 15 else new[:-1], skip_special_tokens=True))

    expected = [[alone(prompt, vector) for prompt in prompts] for vector in vectors]
    assert list(decoding.translate(model, tokenizer, prompts, vectors, 14, batch_size=6)) == expected


def test_the_search_space_is_table_3():
    model, grid = tiny_backbone(num_hidden_layers=26), replace(GRIDS["paper"], zhong_dimensions=(2, 4, 6))
    gemma = replace(grid, absolute_scales=PRESETS["gemma-3-1b"].absolute_scales)
    assert grid.layers_of(model) == [9, 12, 14, 17, 19, 22, 25]
    sizes = {method: len(gemma.settings(method, model)) for method in ("diffmean", "pca", "langfir", "zhong-mono")}
    assert sizes == {"diffmean": 49, "pca": 245, "langfir": 441, "zhong-mono": 378}
    assert [grid.layers_of(model, layers) for layers in ([3, 17], [3])] == [[17], [3]]


@pytest.mark.parametrize("preset", PRESETS.values())
def test_the_presets_are_in_sae_lens(preset):
    assert preset.sae_id.format(layer=17) in get_pretrained_saes_directory()[preset.sae].saes_map


def test_the_setting_that_wins_on_validation_is_tested_and_kept(flores, monkeypatch):
    experiment = make_experiment(flores)

    def translate(model, tokenizer, prompts, vectors, *sizes):
        """One DiffMean setting is right on validation and once in the test; another only in the test."""
        for vector in vectors:
            splits = experiment.corpus[vector.language if vector else "de"]
            right = {("diffmean", 1, 2): splits.validation + splits.test[:1], ("diffmean", 0, 1): splits.test}
            pairs = right.get(vector and (vector.method, vector.layer, vector.scale), [])
            yield [{PROMPT.format(source=source): text for source, text in pairs}.get(p, "") for p in prompts]

    monkeypatch.setattr(experiment_module, "translate", translate)
    result = run_benchmark(experiment, ["none", "sae-free", "diffmean"], GRID, tune_on=["de"])
    assert result.settings["chosen"]["data"]["diffmean"] == {"layer": 1, "scale": 2}
    assert [result.metrics[name]["acc_x_bleu"] for name in ("none", "diffmean/es")] == pytest.approx([0, 100 / 3])
    assert [(v.language, v.method, v.scale) for v in best_vectors(experiment, result)] == [
        (language, "diffmean", 2) for language in ("de", "es")
    ]


def test_a_killed_run_resumes_without_repeating_a_cell(flores, tmp_path, generated, monkeypatch):
    whole = run_benchmark(make_experiment(flores), ["none", "diffmean"], GRID)
    total, put = len(generated), experiment_module.Cache.put
    generated.clear()

    def dying(self, key, value):
        put(self, key, value)
        if len(generated) == 4:
            raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(experiment_module.Cache, "put", dying)
        run_benchmark(make_experiment(flores, cache_dir=tmp_path), ["none", "diffmean"], GRID)
    next(tmp_path.glob("*.safetensors")).write_bytes(b"cut sho")
    assert run_benchmark(make_experiment(flores, cache_dir=tmp_path), ["none", "diffmean"], GRID) == whole
    assert len(generated) == total


def test_a_changed_setting_never_reuses_a_cell(flores, tmp_path, generated):
    def computes(setting=Setting("sae-diffmean", 1), sae=None, **options):  # noqa: B008
        generated.clear()
        saes = LayerSAEs(axis_sae() if sae is None else sae)
        make_experiment(flores, saes=saes, cache_dir=tmp_path, **options).cells([setting], "de", "test")
        return bool(generated)

    assert computes() and not computes() and not computes(batch_size=2)
    retrained, other_sae = tiny_backbone(), axis_sae()
    retrained.model.norm.weight.data[3] += 1
    other_sae.b_enc.data += 0.1
    changes = [{"model": retrained}, {"model": tiny_backbone(rms_norm_eps=0.1)}, {"sae": other_sae}, {"seed": 1}]
    changes += [{"max_new_tokens": 4}, {"setting": Setting("sae-diffmean", 1, scale=2)}]
    assert all(computes(**change) for change in changes)


def test_activations_are_read_once_and_equal_vectors_generate_once(flores, generated, monkeypatch):
    passes, read = [], store.read_residuals
    monkeypatch.setattr(store, "read_residuals", lambda *args: passes.append(args[3]) or read(*args))
    settings = [
        Setting("langfir", 1, top_k=50),
        Setting("langfir", 1, top_k=100),
        Setting("zhong-mono"),
        Setting("lda"),
    ]
    make_experiment(flores, saes=LayerSAEs(axis_sae())).cells(settings, "de", "test")
    assert (passes, len(generated)) == ([[1], [0], [0, 1]], 3)


def test_a_method_that_finds_nothing_scores_0_and_says_why(flores):
    dead = axis_sae()
    dead.b_enc.data.fill_(-1e6)
    result = run_benchmark(make_experiment(flores, saes=LayerSAEs(dead)), ["langfir"], GRID)
    assert result.metrics["langfir"]["acc"] == 0 and "no feature" in result.settings["failures"]["langfir/de/data"]


def test_the_prompts_are_the_papers_and_one_that_names_the_language(flores, monkeypatch):
    monkeypatch.setattr(experiment_module, "translate", lambda model, tokenizer, prompts, *rest: iter([prompts]))
    experiment = make_experiment(flores)
    source, cells = (
        experiment.corpus["de"].test[0][0],
        experiment.cells([*map(Setting, ("none", "prompt"))], "de", "test"),
    )
    assert [cell["outputs"][0] for cell in cells.values()] == [
        f"Translate an English sentence into a target language. English: {source} Target language:",
        f"Translate an English sentence into German. English: {source} German:",
    ]
