"""Fingerprint the training text, without holding it in memory or keeping the run from starting."""

import hashlib
import itertools
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress

from acros.trainer.induction.arguments import InductionArguments
from acros.trainer.induction.packing import SHUFFLE_BUFFER
from acros_common.fingerprints import digest_of, digested_form

STREAM_LIMIT = 4_000_000  # characters, before the first step
ONE_PASS_LIMIT = 64_000_000  # characters. They wait in memory for their turn in training.
LEAST_LOCAL_LIMIT = 256_000_000  # characters: a few seconds of reading
CHARACTERS_A_TOKEN = 16  # Four times the usual.
# A checkpoint reads on in a stream for the longer of these.
READING_SECONDS = 5.0
READING_SHARE = 0.05  # of the time since the checkpoint before


def is_stream(texts: Iterable[str]) -> bool:
    """Return whether only the start of `texts` is cheap to read."""
    return getattr(texts, "is_streamed", False)


def text_limit(texts: Iterable[str], args: InductionArguments) -> int:
    """Return how many characters to fingerprint before the first step."""
    return STREAM_LIMIT if is_stream(texts) else _whole_limit(args)


def text_digest(texts: Iterable[str], limit: int) -> str:
    """Return a digest of the documents in the first `limit` characters of `texts`, which are no stream."""
    return digest_of(_first_readable(texts, limit))


class StreamFingerprint:
    """The digest of a stream's first `limit` characters, which `read_on` extends until it covers what a file's does.

    Attributes:
        texts: What to train on in place of the stream. No document is missing from it.
        limit: `text_digest` gives the same digest for this many characters.
    """

    def __init__(self, texts: Iterable[str], limit: int, args: InductionArguments) -> None:
        self.texts = texts
        self._goal = _whole_limit(args)
        rest = iter(texts)
        self._unread: Iterator[str] = itertools.chain(list(itertools.islice(rest, 1)), rest)
        if _is_used_up(texts):
            # A loader's worker has a copy of the stream, which may share a file's position with this one.
            self._goal = limit if args.dataloader_num_workers else max(limit, ONE_PASS_LIMIT)
            shared = _SharedPass(texts, self._unread, self._goal)
            self.texts = shared
            self._unread = shared.start

        self._digest = hashlib.sha256()
        self._characters = 0
        for text in _first(self._unread, limit):
            self._add(text)
        self.limit = limit
        self._last_read = time.monotonic()

    @property
    def digest(self) -> str:
        """That of the documents read so far."""
        return self._digest.hexdigest()

    def read_on(self) -> None:
        """Extend the digest, for a time that is small beside training's."""
        now = time.monotonic()
        deadline = now + max(READING_SECONDS, READING_SHARE * (now - self._last_read))
        try:
            while self.limit < self._goal and time.monotonic() < deadline:
                text = next(self._unread, None)
                if text is None:
                    self.limit = self._goal  # Past the end, so that a document that is added later shows.
                else:
                    self._add(text)
                    self.limit = self._characters
        except Exception:  # Whatever the source raises must not cost the checkpoint. Training meets it, if it lasts.
            self._goal = self.limit
        self._last_read = time.monotonic()

    def _add(self, text: str) -> None:
        self._digest.update(digested_form(text))
        self._characters += len(text)


class _SharedPass:
    """Texts that can be read only once. Their first `limit` characters go both to `start` and to training."""

    is_streamed = True

    def __init__(self, texts: Iterable[str], only_pass: Iterator[str], limit: int) -> None:
        self._texts = texts
        self._error: Exception | None = None
        for_digest, for_training = itertools.tee(self._noting_error(_first(only_pass, limit)))
        self.start = self._with_error(for_digest)
        self._passes = iter([itertools.chain(self._with_error(for_training), only_pass)])

    def __iter__(self) -> Iterator[str]:
        return iter(next(self._passes, self._texts))  # A second pass gets the source's own refusal.

    def __str__(self) -> str:
        return str(self._texts)

    def _noting_error(self, texts: Iterator[str]) -> Iterator[str]:
        try:
            yield from texts
        except Exception as error:  # A generator raises only once, and both readers must hear of it.
            self._error = error

    def _with_error(self, texts: Iterator[str]) -> Iterator[str]:
        yield from texts
        if self._error is not None:
            raise self._error


def _whole_limit(args: InductionArguments) -> int:
    """More characters than the run reads."""
    rows = args.max_steps * args.rows_a_step + SHUFFLE_BUFFER
    return max(LEAST_LOCAL_LIMIT, rows * args.max_length * CHARACTERS_A_TOKEN)


def _first(texts: Iterable[str], limit: int) -> Iterator[str]:
    for text in texts:
        yield text
        limit -= len(text)
        if limit <= 0:
            return


def _first_readable(texts: Iterable[str], limit: int) -> Iterator[str]:
    with suppress(ValueError):  # A bad line stops the run only if training gets that far.
        yield from _first(texts, limit)


def _is_used_up(texts: Iterable[str]) -> bool:
    try:
        next(iter(texts))
    except ValueError:
        return True
    return False
