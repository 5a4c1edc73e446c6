import torch

from langfir import analysis
from langfir.analysis.ablation import ablate


def test_ablation_raises_only_its_own_languages_loss(planted):
    change = {name: row["change"] for name, row in analysis.directional_ablation(planted, [1]).metrics.items()}
    assert min(change["de/1/de"], change["es/1/es"]) > 5
    assert change["de/1/es"] == change["es/1/de"] == 0


def test_directions_are_removed_in_turn_and_sinks_are_left():
    hidden = torch.tensor([[[3.0, 2.0], [900.0, 5.0]]])
    directions = torch.tensor([[2.0, 0.0], [1.0, 1.0]])
    torch.testing.assert_close(ablate(directions, 100, hidden), torch.tensor([[[-1.0, 1.0], [900.0, 5.0]]]))
