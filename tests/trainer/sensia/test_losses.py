import math

import torch
from torch.testing import assert_close

from acros.trainer.sensia.collator import collate_pairs, share_a_sentence
from acros.trainer.sensia.losses import info_nce


def test_a_repeated_sentence_is_no_negative():
    keys = collate_pairs([[[1, 2], [3, 4]], [[1, 2], [5, 6]], [[7, 8], [9, 9]]])["keys"]
    alike = share_a_sentence(keys)
    same = torch.ones(3, 1)
    assert_close(info_nce(same, same, 1.0, alike).item(), (2 * math.log(2) + math.log(3)) / 3)
