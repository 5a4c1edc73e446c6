"""Files for llama.cpp: a control vector, a LoRA, and a model with a LoRA in its weights.

Shapes: F a map's input width, D width.
"""

import os
import struct
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import TYPE_CHECKING

import numpy as np
from torch import Tensor, nn
from tqdm.auto import tqdm
from transformers import PreTrainedModel
from transformers.pytorch_utils import Conv1D

from acros_common.extras import require
from langfir.activations.layers import find_blocks
from langfir.serving.lora import Factors, Outlet, weight_of
from langfir.vector.steering_vector import SteeringVector
from storage_acros import Kind, writing_file

if TYPE_CHECKING:
    from gguf import GGMLQuantizationType, GGUFWriter, ReaderField, ReaderTensor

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


OUTLETS = ("attn_output", "ffn_down", "ffn_down_shexp")  # llama.cpp's names for them, in every family
ADDS_BOS = "tokenizer.ggml.add_bos_token"
ROWS_COMPARED = 64
WEIGHT_ROUNDING = 0.005  # The model may be in bfloat16 where the file is not.
MOST_ERROR = 0.7  # Quantising to under 2 bits stays below it. An unrelated matrix is at 1.4.
OWN_FILE = "give this model's own GGUF file, from its publisher or from llama.cpp's convert_hf_to_gguf.py"


class GgufModel:
    """The GGUF file of `model`, in any quantisation. It is mapped into memory, and read as needed.

    Raises:
        ValueError: If the file is cut short, one part of several, an adapter, or another model's.
    """

    def __init__(self, path: str | os.PathLike[str], model: PreTrainedModel) -> None:
        self.gguf = require("gguf", "gguf")
        self.path = path = Path(path).expanduser()
        if not path.is_file():
            raise FileNotFoundError(f"{path} is no file; {OWN_FILE}")
        try:
            self.reader = self.gguf.GGUFReader(path)
            self.architecture: str = self.reader.fields["general.architecture"].contents()
        except (ValueError, IndexError, KeyError) as error:
            raise ValueError(f"{path} is truncated or no GGUF model ({error}); get a fresh copy") from error
        self.tensors: dict[str, ReaderTensor] = {tensor.name: tensor for tensor in self.reader.tensors}

        if self.setting("general.type") == "adapter" or self.architecture == ARCHITECTURE:
            raise ValueError(f"{path} is an adapter or a control vector, not a model; {OWN_FILE}")
        if self.setting("split.count") not in (None, 0, 1):
            raise ValueError(f"{path} is one part of a split model; join the parts with llama-gguf-split --merge")
        self._check_blocks(find_blocks(model))

    def setting(self, key: str) -> object:
        """Return the value of `key` in the file's metadata, or None."""
        return self.reader.fields[key].contents() if key in self.reader.fields else None

    @property
    def merged_adds_bos(self) -> bool | None:
        """Whether the merged file has an engine start each prompt with the BOS token, or None if it does not say."""
        adds_bos = self.setting(ADDS_BOS)
        if adds_bos is None:
            return None
        # Ollama's renderer for Gemma 4 writes the token itself. llama.cpp adds it whatever such a file says.
        return bool(adds_bos) and not (self.architecture == "gemma4" and self.setting("tokenizer.chat_template"))

    def holds(self, outlet: Outlet) -> bool:
        """Return whether the file has the outlet's weight as it stands. The converter reorders or fuses some."""
        return self._find(outlet.layer, outlet.module) is not None

    def write_adapter(self, adapter: Sequence[Factors], path: Path) -> None:
        """Write `adapter` to `path`, for `llama-server --lora`."""
        writer = self.gguf.GGUFWriter(path, self.architecture)
        writer.add_type("adapter")
        writer.add_string("adapter.type", "lora")
        writer.add_float32("adapter.lora.alpha", len(adapter[0].down))
        tensors: dict[str, Tensor] = {}
        for name, factors in self._by_name(adapter).items():
            tensors |= {f"{name}.lora_a": factors.down, f"{name}.lora_b": factors.up}
        finish_gguf(writer, {name: tensor.detach().float() for name, tensor in tensors.items()})

    def write_merged(self, adapter: Sequence[Factors], path: Path, progress: bool = True) -> None:
        """Write a copy of the file with `adapter` in its weights, one tensor at a time.

        A changed tensor is quantised from the model's own weight, so that it is rounded only once.
        """
        changes = self._by_name(adapter)
        types = {name: self._writable(self.tensors[name].tensor_type) for name in changes}
        try:
            with open(path, "wb") as file:  # GGUFWriter would pack each token anew, and can miss a full disk.
                file.write(self._header(types))
                for name, tensor in tqdm(self.tensors.items(), "Merging", disable=not progress, leave=False):
                    data = self._quantised(changes[name], types[name]) if name in changes else tensor.data
                    file.write(bytes(self._padding(file.tell())))
                    file.write(data.data)
                file.write(bytes(self._padding(file.tell())))
        except OSError as error:
            raise OSError(f"{path.name} was cut short ({error.strerror}); free some space, and try again") from error

    def _check_blocks(self, blocks: nn.ModuleList) -> None:
        depth = len({name.split(".")[1] for name in self.tensors if name.startswith("blk.")})
        drafting = self.setting(f"{self.architecture}.nextn_predict_layers")  # Transformers loads no such blocks.
        if len(blocks) != depth and drafting != depth - len(blocks):
            raise ValueError(f"{self.path} has {depth} blocks, and this model has {len(blocks)}; {OWN_FILE}")
        layers = [layer for layer in range(len(blocks)) if self._outlet_tensors(layer)]
        if not layers:
            raise ValueError(f"{self.path} has no tensor that an adapter can change; export a merged model instead")
        for layer in layers:
            maps = [module for module in blocks[layer].modules() if isinstance(module, nn.Linear | Conv1D)]
            if not any(self._find(layer, module) for module in maps):
                raise ValueError(f"{self.path} has other weights than this model in block {layer}; {OWN_FILE}")

    def _outlet_tensors(self, layer: int) -> list["ReaderTensor"]:
        names = [f"blk.{layer}.{outlet}.weight" for outlet in OUTLETS]
        return [self.tensors[name] for name in names if name in self.tensors]

    def _find(self, layer: int, module: nn.Module) -> str | None:
        """Return the name of the tensor that is the weight of `module`, if there is one."""
        weight = weight_of(module)
        return next((tensor.name for tensor in self._outlet_tensors(layer) if self._equals(tensor, weight)), None)

    def _equals(self, tensor: "ReaderTensor", weight: Tensor) -> bool:
        """Return whether rows from all over `weight` (D,F) are those of `tensor`, but for the rounding of its type."""
        if tensor.shape.tolist()[::-1] != list(weight.shape):
            return False
        rows = np.linspace(0, len(weight) - 1, ROWS_COMPARED).astype(int).tolist()
        try:
            stored = self.gguf.dequantize(tensor.data[rows], tensor.tensor_type)
        except NotImplementedError as error:
            raise ValueError(
                f"the gguf package cannot read the {tensor.tensor_type.name} tensors of {self.path}; "
                "give a file of another quantisation, such as Q8_0"
            ) from error
        wanted = weight[rows].numpy()
        bits = 8 * tensor.n_bytes / tensor.n_elements
        tolerance = min(WEIGHT_ROUNDING + 5 / 2**bits, MOST_ERROR)  # The usual error is 2 / 2**bits.
        return bool(np.linalg.norm(stored - wanted) <= tolerance * np.linalg.norm(wanted))

    def _by_name(self, adapter: Sequence[Factors]) -> dict[str, Factors]:
        named = {}
        for factors in adapter:
            name = self._find(factors.outlet.layer, factors.outlet.module)
            if name is None:
                raise ValueError(f"{self.path} does not have the weight of {factors.outlet.name}; {OWN_FILE}")
            named[name] = factors
        return named

    def _writable(self, tensor_type: "GGMLQuantizationType") -> "GGMLQuantizationType":
        """Return `tensor_type` if the gguf package can write it, and else Q8_0."""
        block_size, _ = self.gguf.GGML_QUANT_SIZES[tensor_type]
        try:
            self.gguf.quantize(np.ones((1, block_size), np.float32), tensor_type)
        except NotImplementedError:
            return self.gguf.GGMLQuantizationType.Q8_0
        return tensor_type

    def _quantised(self, factors: Factors, tensor_type: "GGMLQuantizationType") -> np.ndarray:
        return self.gguf.quantize(factors.merged_weight().contiguous().numpy(), tensor_type)

    def _header(self, types: Mapping[str, "GGMLQuantizationType"]) -> bytes:
        """Return the file's metadata and its index of tensors, in which some have new `types`."""
        fields = [field for key, field in self.reader.fields.items() if not key.startswith("GGUF.")]
        fields = [field for field in fields if not self._is_path(field)]
        parts = [struct.pack("<4sIQQ", b"GGUF", self.gguf.GGUF_VERSION, len(self.tensors), len(fields))]
        for field in fields:
            parts += [part.tobytes() for part in field.parts]
            if field.name == ADDS_BOS:
                parts[-1] = struct.pack("?", self.merged_adds_bos)
        offset = 0
        for name, tensor in self.tensors.items():
            tensor_type = types.get(name, tensor.tensor_type)
            name_and_shape = tensor.field.parts[:-2]
            parts += [*(part.tobytes() for part in name_and_shape), struct.pack("<IQ", tensor_type, offset)]
            block_size, block_bytes = self.gguf.GGML_QUANT_SIZES[tensor_type]
            offset += tensor.n_elements // block_size * block_bytes
            offset += self._padding(offset)
        return b"".join(parts)

    def _is_path(self, field: "ReaderField") -> bool:
        """Return whether `field` tells where a file lay on the machine that converted or quantised the model."""
        if field.name in ("quantize.imatrix.file", "quantize.imatrix.dataset"):
            return True
        if not field.name.startswith("general.") or field.types != [self.gguf.GGUFValueType.STRING]:
            return False
        text = field.parts[-1].tobytes().decode(errors="replace")
        return PurePosixPath(text).is_absolute() or PureWindowsPath(text).is_absolute()

    def _padding(self, offset: int) -> int:
        return -offset % int(self.reader.alignment)
