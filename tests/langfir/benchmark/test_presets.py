import pytest
from sae_lens.loading.pretrained_saes_directory import get_pretrained_saes_directory

from langfir.benchmark import PRESETS


@pytest.mark.parametrize("preset", PRESETS.values())
def test_the_presets_are_in_sae_lens(preset):
    assert preset.sae_id.format(layer=17) in get_pretrained_saes_directory()[preset.sae].saes_map
