"""The clamp, which holds a model in one language. This method is ours, and in neither paper.

Read `operator` for what it does, `solving` for its equations, and `discovery` for the way from sentences to both.
`conversations` and `contrast` prepare the text, `push` measures an answer's start, and `benchmarking` tunes it.
"""

from langfir.clamp.operator import Clamp

__all__ = ["Clamp"]
