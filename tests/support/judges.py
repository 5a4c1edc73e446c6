import numpy as np


class TopicEncoder:
    """Stands in for a sentence encoder: two texts mean the same if both name Paris, or neither does."""

    def encode(self, sentences, normalize_embeddings):
        return np.eye(2)[[int("Paris" in sentence) for sentence in sentences]]
