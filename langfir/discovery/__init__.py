"""From a user's sentences to a vector, with its layer and scale chosen."""

from langfir.discovery.search import discover

__all__ = ["discover"]
