"""A steering vector: the artifact, its hooks, its files and its exports."""

from langfir.vector.steering_vector import Feature, SteeringVector

__all__ = ["Feature", "SteeringVector"]
