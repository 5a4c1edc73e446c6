"""The positions of a forward pass, as steps of generation.

Step 0 is the prompt's last position, which predicts the first new token. Negative steps are the rest of the prompt,
and padding.

Shapes: B batch, T tokens in the segment, J tokens so far.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

UNKNOWN_TOKEN = -1


class Segment(NamedTuple):
    """Neighbouring positions of a pass. A pass is one segment, but in continuous batching it has one a request."""

    steps: Tensor  # (B,T), or (1,T) for all rows
    text: Tensor | None  # (B,J): the ids so far, which end with the segment's own

    def last_tokens(self, rows: int, count: int) -> Tensor:
        """Return the ids of the text's last `count` tokens, (B,count), as far as they are known."""
        if self.text is None or self.text.ndim != 2 or len(self.text) != rows:
            return torch.full((rows, count), UNKNOWN_TOKEN)
        known = self.text[:, max(0, self.text.shape[1] - count) :].cpu()
        return nn.functional.pad(known, (count - known.shape[1], 0), value=UNKNOWN_TOKEN)


def steps_up_to(last_step: int, length: int) -> Tensor:
    """Return the steps (1,T) of `length` positions in a row, the last of which is `last_step`."""
    return torch.arange(last_step - length + 1, last_step + 1)[None]
