"""The precisions in which a model can be loaded."""

DTYPES = ("float32", "bfloat16", "float16")
