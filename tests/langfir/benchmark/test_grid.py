from dataclasses import replace

import pytest
from sae_lens.loading.pretrained_saes_directory import get_pretrained_saes_directory

from langfir.activations.layers import layer_at
from langfir.benchmark import GRIDS, PRESETS, Grid
from langfir.discovery.search import DEPTHS
from support.tiny import tiny_backbone


def test_the_search_space_is_table_3():
    model = tiny_backbone(num_hidden_layers=26)
    grid = replace(GRIDS["paper"], zhong_dimensions=(2, 4, 6))
    gemma = replace(grid, absolute_scales=PRESETS["gemma-3-1b"].absolute_scales)
    assert grid.layers_of(model) == [10, 12, 15, 17, 20, 22, 25]
    sizes = {method: len(gemma.settings(method, model)) for method in ("diffmean", "pca", "langfir", "zhong-mono")}
    assert sizes == {"diffmean": 49, "pca": 245, "langfir": 441, "zhong-mono": 378}
    assert grid.layers_of(model, sae_layers=[3, 17]) == [17]
    assert grid.layers_of(model, sae_layers=[3]) == [3]
    with pytest.raises(ValueError, match="none of the layers"):
        Grid(layers=[5]).layers_of(model, sae_layers=[3])


@pytest.mark.parametrize(
    ("depth", "layers", "anchors"),
    [(26, {10, 12, 17, 20, 22, 25}, {9, 15}), (34, {13, 16, 19, 23, 26, 29, 33}, {12}), (32, {12, 21, 24, 27}, {11})],
)
def test_the_grid_has_the_layers_that_the_paper_tuned(depth, layers, anchors):
    model = tiny_backbone(num_hidden_layers=depth)
    assert layers <= set(GRIDS["paper"].layers_of(model))
    assert anchors <= {setting.anchor for setting in GRIDS["paper"].settings("zhong-mono", model)}


def test_discover_keeps_its_own_layers():
    model = tiny_backbone(num_hidden_layers=30)
    assert [layer_at(model, depth) for depth in DEPTHS] == [14, 17, 20, 23]


@pytest.mark.parametrize("preset", PRESETS.values())
def test_the_presets_are_in_sae_lens(preset):
    assert preset.sae_id.format(layer=17) in get_pretrained_saes_directory()[preset.sae].saes_map
