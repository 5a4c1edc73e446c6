import errno
import io

import gguf
import numpy as np
import pytest
import torch
from accelerate import cpu_offload

from langfir.serving import gguf_files
from langfir.serving.gguf_files import GgufModel, export_gguf, finish_gguf
from support.engines import outlets_of, random_adapter, write_gguf
from support.tiny import tiny_backbone, tiny_vector


@pytest.fixture
def model():
    return tiny_backbone("qwen2", intermediate_size=64)  # Rows are whole blocks of a quantised type.


@pytest.fixture
def path(model, tmp_path):
    return write_gguf(model, tmp_path / "model.gguf")


def write_tensors(path, tensors, alignment=None):
    writer = gguf.GGUFWriter(path, "other")
    if alignment:
        writer.add_custom_alignment(alignment)
    finish_gguf(writer, {f"blk.{name}.weight": weight.detach().contiguous() for name, weight in tensors.items()})
    return path


def weights_in(path):
    return {tensor.name: gguf.dequantize(tensor.data, tensor.tensor_type) for tensor in gguf.GGUFReader(path).tensors}


def test_the_adapter_holds_the_factors_of_both_outlets_under_the_models_architecture(model, path, tmp_path):
    attention, mlp = adapter = random_adapter(outlets_of(model)[2:])
    GgufModel(path, model).write_adapter(adapter, tmp_path / "adapter.gguf")
    assert gguf.GGUFReader(tmp_path / "adapter.gguf").fields["general.architecture"].contents() == "qwen2"
    assert {name: weight.tolist() for name, weight in weights_in(tmp_path / "adapter.gguf").items()} == {
        "blk.1.attn_output.weight.lora_a": attention.down.tolist(),
        "blk.1.attn_output.weight.lora_b": attention.up.tolist(),
        "blk.1.ffn_down.weight.lora_a": mlp.down.tolist(),
        "blk.1.ffn_down.weight.lora_b": mlp.up.tolist(),
    }


@pytest.mark.parametrize("tensor_type", ["F32", "F16", "BF16", "Q8_0", "Q4_0"])
def test_merging_changes_the_outlets_in_their_own_type_and_nothing_else(tensor_type, model, tmp_path, capsys):
    path = write_gguf(model, tmp_path / "model.gguf", tensor_type=tensor_type)
    adapter = random_adapter(outlets_of(model)[2:])
    GgufModel(path, model).write_merged(adapter, tmp_path / "merged.gguf")
    assert "Merging" in capsys.readouterr().err

    expected = weights_in(path)
    stored_type = gguf.GGMLQuantizationType[tensor_type]
    for name, factors in zip(["attn_output", "ffn_down"], adapter, strict=True):
        stored = gguf.quantize(factors.merged_weight().numpy(), stored_type)
        expected[f"blk.1.{name}.weight"] = gguf.dequantize(stored, stored_type)
    np.testing.assert_equal(weights_in(tmp_path / "merged.gguf"), expected)
    header = gguf.GGUFReader(path).data_offset
    assert (tmp_path / "merged.gguf").read_bytes()[:header] == path.read_bytes()[:header]


def test_the_merged_file_tells_no_local_path(model, tmp_path):
    settings = {"general.name": "/home/me/model", "quantize.imatrix.file": "me/imatrix.dat", "general.author": "Me"}
    path = write_gguf(model, tmp_path / "model.gguf", settings=settings)
    GgufModel(path, model).write_merged([], tmp_path / "merged.gguf")
    merged = GgufModel(tmp_path / "merged.gguf", model)
    assert [merged.setting(key) for key in settings] == [None, None, "Me"]


@pytest.mark.parametrize(("architecture", "adds_bos"), [("gemma3", True), ("gemma4", False)])
def test_the_merged_file_adds_no_bos_where_ollamas_renderer_writes_one(architecture, adds_bos, model, tmp_path):
    settings = {"tokenizer.ggml.add_bos_token": True, "tokenizer.chat_template": "{{ bos_token }}"}
    path = write_gguf(model, tmp_path / "model.gguf", architecture=architecture, settings=settings)
    GgufModel(path, model).write_merged([], tmp_path / "merged.gguf")
    assert GgufModel(tmp_path / "merged.gguf", model).setting("tokenizer.ggml.add_bos_token") is adds_bos


def test_a_transposed_weight_is_merged_into_a_file_with_its_own_alignment(tmp_path):
    model = tiny_backbone("gpt2")
    outlets = outlets_of(model, "mlp.c_proj")
    tensors = {"0.odd": torch.ones(3)} | {f"{each.layer}.ffn_down": each.module.weight.T for each in outlets}
    adapter = random_adapter(outlets)
    GgufModel(write_tensors(tmp_path / "model.gguf", tensors, 256), model).write_merged(adapter, tmp_path / "merged")
    assert weights_in(tmp_path / "merged")["blk.1.ffn_down.weight"].tolist() == adapter[1].merged_weight().tolist()


def test_a_full_disk_is_an_error(model, path, tmp_path, monkeypatch):
    class SmallDisk(io.BytesIO):
        def write(self, data):
            if self.tell() > 20_000:
                raise OSError(errno.ENOSPC, "No space left on device")
            return super().write(data)

    monkeypatch.setattr(gguf_files, "open", lambda *_: SmallDisk(), raising=False)
    with pytest.raises(OSError, match=r"merged.gguf was cut short \(No space.*free some space"):
        GgufModel(path, model).write_merged([], tmp_path / "merged.gguf")


def test_a_permuted_or_missing_tensor_is_not_held_and_a_shared_experts_is(model, tmp_path):
    outlets = outlets_of(model)
    weights = [outlet.module.weight for outlet in outlets]
    tensors = {"0.attn_output": weights[0].roll(8, 1), "0.ffn_down_shexp": weights[1], "1.attn_output": weights[2]}
    base = GgufModel(write_tensors(tmp_path / "model.gguf", tensors), model)
    assert list(map(base.holds, outlets)) == [False, True, True, False]
    with pytest.raises(ValueError, match="does not have the weight of model.layers.0.self_attn.o_proj"):
        base.write_merged(random_adapter(outlets), tmp_path / "merged.gguf")


@pytest.mark.parametrize("load", [torch.nn.Module.bfloat16, lambda model: cpu_offload(model, "cpu")])
def test_a_model_in_bfloat16_or_offloaded_is_the_same_model(load, model, path):
    model = load(model)
    assert all(map(GgufModel(path, model).holds, outlets_of(model)))


def test_blocks_that_only_draft_tokens_do_not_count(model, tmp_path):
    longer = tiny_backbone("qwen2", intermediate_size=64, num_hidden_layers=3)
    longer.load_state_dict(model.state_dict(), strict=False)
    path = write_gguf(longer, tmp_path / "model.gguf", settings={"qwen2.nextn_predict_layers": 1})
    assert all(map(GgufModel(path, model).holds, outlets_of(model)))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"num_hidden_layers": 3}, "has 2 blocks, and this model has 3"),
        ({"num_hidden_layers": 1}, "has 2 blocks, and this model has 1"),
        ({"seed": 1}, "has other weights"),
        ({"hidden_size": 64}, "has other weights"),
    ],
)
def test_another_models_file_is_refused(changes, message, path):
    with pytest.raises(ValueError, match=f"{message}.*give this model's own GGUF file"):
        GgufModel(path, tiny_backbone("qwen2", intermediate_size=64, **changes))


def test_the_file_of_a_model_before_its_fine_tuning_is_refused(model, path):
    for outlet in outlets_of(model)[2:]:
        outlet.module.weight.data *= 1 + 0.02 * torch.randn_like(outlet.module.weight)
    with pytest.raises(ValueError, match="other weights than this model in block 1"):
        GgufModel(path, model)


@pytest.mark.parametrize("kept_bytes", [0, 900, -40])
def test_a_cut_file_is_refused(kept_bytes, model, path):
    path.write_bytes(path.read_bytes()[:kept_bytes])
    with pytest.raises(ValueError, match="truncated.*get a fresh copy"):
        GgufModel(path, model)


def test_a_file_that_is_no_whole_model_is_refused(model, path, tmp_path):
    GgufModel(path, model).write_adapter(random_adapter(outlets_of(model)), tmp_path / "adapter.gguf")
    export_gguf(tiny_vector(layer=1), tmp_path / "control.gguf")
    write_gguf(model, tmp_path / "part.gguf", settings={"split.count": 2})
    write_tensors(tmp_path / "norms.gguf", {"0.attn_norm": torch.ones(32), "1.attn_norm": torch.ones(32)})
    messages = {"adapter": "not a model", "control": "not a model", "part": "--merge", "norms": "has no tensor"}
    for name, message in messages.items():
        with pytest.raises(ValueError, match=message):
            GgufModel(tmp_path / f"{name}.gguf", model)
    with pytest.raises(FileNotFoundError, match="is no file"):
        GgufModel(tmp_path, model)
