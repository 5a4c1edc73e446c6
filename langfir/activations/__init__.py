"""Find a decoder's layers, read their residual stream, and keep what was read."""
