from dataclasses import replace

from langfir.benchmark import GRIDS, PRESETS
from support.tiny import tiny_backbone


def test_the_search_space_is_table_3():
    model = tiny_backbone(num_hidden_layers=26)
    grid = replace(GRIDS["paper"], zhong_dimensions=(2, 4, 6))
    gemma = replace(grid, absolute_scales=PRESETS["gemma-3-1b"].absolute_scales)
    assert grid.layers_of(model) == [9, 12, 14, 17, 19, 22, 25]
    sizes = {method: len(gemma.settings(method, model)) for method in ("diffmean", "pca", "langfir", "zhong-mono")}
    assert sizes == {"diffmean": 49, "pca": 245, "langfir": 441, "zhong-mono": 378}
    assert grid.layers_of(model, sae_layers=[3, 17]) == [17]
    assert grid.layers_of(model, sae_layers=[3]) == [3]
