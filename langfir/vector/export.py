"""Write a vector as a llama.cpp control vector."""

import os

from acros_common.atomic import replacing
from acros_common.extras import require
from langfir.vector.steering_vector import SteeringVector


def export_gguf(vector: SteeringVector, path: str | os.PathLike[str]) -> None:
    """Write a file for `llama-cli --control-vector`, which adds it at every position. The scale is in the tensor."""
    if vector.operator != "add":
        raise ValueError(
            f"a control vector can only add, and this {vector.method} vector's operator is {vector.operator!r}; "
            "export one of another method, such as sae-free, or a clamp with --format lora"
        )
    if vector.layer == 0:
        raise ValueError("llama.cpp cannot steer layer 0; discover a vector at a later layer")
    gguf = require("gguf", "gguf")
    with replacing(path) as scratch:
        writer = gguf.GGUFWriter(scratch, "controlvector")
        writer.add_string("controlvector.model_hint", vector.model_type or "unknown")
        writer.add_int32("controlvector.layer_count", 1)
        writer.add_tensor(f"direction.{vector.layer}", (vector.scale * vector.direction).numpy())
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
        writer.close()
