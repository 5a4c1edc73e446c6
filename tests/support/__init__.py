"""Tiny models, a Hub on loopback and other things that tests share."""
