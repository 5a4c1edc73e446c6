"""Run any causal language model on text: batching, losses and generation."""
