"""From a user's sentences to a clamp, or to a vector with its layer and scale chosen."""

from langfir.discovery.discovering import discover

__all__ = ["discover"]
