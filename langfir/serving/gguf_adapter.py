"""Write an adapter as a GGUF LoRA, which llama.cpp and Ollama load."""

import os
from collections.abc import Sequence
from pathlib import Path

from transformers import PreTrainedModel

from acros_common.extras import require
from langfir.activations.layers import find_blocks, width_of
from langfir.serving.factors import Factors
from langfir.vector.export import finish_gguf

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
        tensors = {}
        for outlet, down, up in adapter:
            name = OUTLET.format(layer=outlet.layer)
            if self.shapes[name][0] != down.shape[1]:
                raise ValueError(f"{name} of {self.path} is not the model's {outlet.name}; give the same model's file")
            tensors |= {f"{name}.lora_a": down, f"{name}.lora_b": up}
        finish_gguf(writer, tensors)
