"""Write a vector as a llama.cpp control vector."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor

from acros_common.extras import require
from langfir.vector.steering_vector import SteeringVector
from storage_acros import Kind, writing_file

if TYPE_CHECKING:
    from gguf import GGUFWriter

ARCHITECTURE = "controlvector"


def _is_control_vector(path: Path) -> bool:
    return require("gguf", "gguf").GGUFReader(path).fields["general.architecture"].contents() == ARCHITECTURE


CONTROL_VECTOR = Kind("a control vector", _is_control_vector)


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
    with writing_file(path, CONTROL_VECTOR) as scratch:
        writer = gguf.GGUFWriter(scratch, ARCHITECTURE)
        writer.add_string("controlvector.model_hint", vector.model_type or "unknown")
        writer.add_int32("controlvector.layer_count", 1)
        finish_gguf(writer, {f"direction.{vector.layer}": vector.scale * vector.direction})


def finish_gguf(writer: "GGUFWriter", tensors: Mapping[str, Tensor]) -> None:
    """Write the file with `tensors`, and read it back: NumPy, which writes them, can miss a full disk."""
    arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
    for name, array in arrays.items():
        writer.add_tensor(name, array)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    try:
        stored = {tensor.name: tensor.data for tensor in require("gguf", "gguf").GGUFReader(writer.path).tensors}
        is_whole = all(np.array_equal(stored[name], array) for name, array in arrays.items())
    except (ValueError, IndexError, KeyError):
        is_whole = False
    if not is_whole:
        raise OSError(f"{Path(str(writer.path)).name} was cut short; free some space, and try again")
