"""Keep part of a stream out of training."""

import itertools
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any

from acros_common.data.columns import Row
from acros_common.data.texts import Texts

EVERY, MOST = 10, 64


def held_out_items(items: Iterable[Any]) -> list[Any]:
    return list(itertools.islice(items, EVERY - 1, EVERY * MOST, EVERY))


def hold_out(texts: Texts) -> tuple[Texts, list[str]]:
    """Split off every tenth of the first 640 documents. With fewer than ten, nothing is held out."""
    held_out = held_out_items(texts)
    description = f"{texts}, less {len(held_out)} held-out documents"
    return Texts(partial(_rest, texts), description, f"{texts}, document"), held_out


def _rest(texts: Texts) -> Iterator[Row]:
    return (Row(number, (text,)) for number, text in enumerate(texts, 1) if number % EVERY or number > EVERY * MOST)
