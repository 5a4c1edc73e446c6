"""Files for llama.cpp: a control vector, and a LoRA."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor
from transformers import PreTrainedModel

from acros_common.extras import require
from langfir.activations.layers import find_blocks, width_of
from langfir.serving.lora import Factors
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


OUTLET = "blk.{layer}.ffn_down.weight"  # llama.cpp's name for a dense MLP's last map, in every family


class GgufModel:
    """The GGUF file of `model`. An adapter must name the same architecture, which only that file tells."""

    def __init__(self, path: str | os.PathLike[str], model: PreTrainedModel) -> None:
        self.gguf = require("gguf", "gguf")
        self.path = path
        try:
            reader = self.gguf.GGUFReader(path)
            self.architecture = reader.fields["general.architecture"].contents()
        except (ValueError, IndexError, KeyError) as error:
            raise ValueError(f"{path} is truncated or no GGUF model ({error}); get a fresh copy") from error
        self.shapes = {tensor.name: tensor.shape.tolist() for tensor in reader.tensors}  # (inputs, outputs)

        depth = len(find_blocks(model))
        outlets = [self.shapes.get(OUTLET.format(layer=layer)) for layer in range(depth + 1)]
        widths = [shape and shape[1] for shape in outlets]
        if widths != [width_of(model)] * depth + [None]:
            raise ValueError(
                f"{path} does not have this model's {depth} dense MLPs of width {width_of(model)}; give the same "
                "model's GGUF file. For a mixture of experts, use llama.cpp's convert_lora_to_gguf.py"
            )

    def write_adapter(self, adapter: Sequence[Factors], path: Path) -> None:
        """Write `adapter` to `path`, for this model."""
        writer = self.gguf.GGUFWriter(path, self.architecture)
        writer.add_type("adapter")
        writer.add_string("adapter.type", "lora")
        writer.add_float32("adapter.lora.alpha", len(adapter[0].down))
        tensors: dict[str, Tensor] = {}
        for outlet, down, up in adapter:
            name = OUTLET.format(layer=outlet.layer)
            if self.shapes[name][0] != down.shape[1]:
                raise ValueError(f"{name} of {self.path} is not the model's {outlet.name}; give the same model's file")
            tensors |= {f"{name}.lora_a": down, f"{name}.lora_b": up}
        finish_gguf(writer, tensors)
