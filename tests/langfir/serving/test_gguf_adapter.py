import gguf
import pytest
from safetensors.torch import load_file

import langfir
from support.engines import write_gguf
from support.tiny import tiny_backbone, tiny_vector


@pytest.mark.filterwarnings("ignore:a poor fit")
def test_the_gguf_adapter_holds_the_same_factors_under_the_models_architecture(tokenizer, tmp_path):
    model = tiny_backbone("qwen2")
    base = write_gguf(model, tmp_path / "model.gguf")
    langfir.export_lora(model, tokenizer, tiny_vector(layer=1), tmp_path / "de", gguf_model=base)
    reader = gguf.GGUFReader(tmp_path / "de/adapter.gguf")
    down, up = load_file(tmp_path / "de/adapter_model.safetensors").values()
    assert reader.fields["general.architecture"].contents() == "qwen2"
    assert {tensor.name: tensor.data.tolist() for tensor in reader.tensors} == {
        "blk.1.ffn_down.weight.lora_a": down.tolist(),
        "blk.1.ffn_down.weight.lora_b": up.tolist(),
    }


@pytest.mark.parametrize(
    ("layers", "kept_bytes", "message"),
    [(3, None, "does not have this model's 2"), (1, None, "does not have"), (2, 0, "truncated"), (2, 900, "truncated")],
)
def test_another_models_file_or_a_cut_one_is_refused(layers, kept_bytes, message, tokenizer, tmp_path):
    base = write_gguf(tiny_backbone("qwen2", num_hidden_layers=layers), tmp_path / "model.gguf")
    base.write_bytes(base.read_bytes()[:kept_bytes])
    with pytest.raises(ValueError, match=message):
        langfir.export_lora(tiny_backbone("qwen2"), tokenizer, tiny_vector(), tmp_path / "de", gguf_model=base)
