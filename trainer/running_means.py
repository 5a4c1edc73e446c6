"""The means of a loss's terms between two logs."""

import torch
from accelerate import Accelerator
from torch import Tensor


class RunningMeans:
    """Sums of named terms over a count of items. They stay on their device until the means are taken."""

    def __init__(self) -> None:
        self.count = 0
        self.sums: dict[str, Tensor] = {}

    def add(self, count: int, sums: dict[str, Tensor]) -> None:
        """Add terms, each summed over `count` items."""
        self.count += count
        for name, value in sums.items():
            self.sums[name] = value.detach() + self.sums.get(name, 0)

    def over_all_processes(self, accelerator: Accelerator) -> dict[str, float]:
        """Return each term's mean per item. Every process must call this."""
        own = [float(self.count)] + [float(value) for value in self.sums.values()]
        count, *totals = accelerator.reduce(torch.tensor(own, device=accelerator.device)).tolist()
        return {name: total / count for name, total in zip(self.sums, totals, strict=True)}
