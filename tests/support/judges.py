import numpy as np
import torch


class TopicEncoder:
    """Stands in for a sentence encoder: two texts mean the same if both name Paris, or neither does."""

    def encode(self, sentences, normalize_embeddings):
        return np.eye(2)[[int("Paris" in sentence) for sentence in sentences]]


def write_encoder(folder, tokenizer):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import StaticEmbedding

    embedding = StaticEmbedding(tokenizer.backend_tokenizer, torch.eye(len(tokenizer)))
    SentenceTransformer(modules=[embedding], device="cpu").save(str(folder), create_model_card=False)
