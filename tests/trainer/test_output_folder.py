import pytest

from support.callbacks import At, kill
from support.induction import trained_weights


def test_a_finished_run_is_replaced_only_when_asked(tmp_path):
    trained_weights(tmp_path)
    with pytest.raises(FileExistsError, match="overwrite_output_dir"):
        trained_weights(tmp_path)
    trained_weights(tmp_path, overwrite_output_dir=True, max_steps=2)
    assert [path.name for path in tmp_path.glob("checkpoint-*")] == ["checkpoint-2"]


@pytest.mark.parametrize("name", ["README.md", "model.safetensors", "checkpoint-7/weights"])
def test_other_peoples_files_are_not_replaced(name, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(FileExistsError, match="would replace"):
        trained_weights(tmp_path)
    assert (tmp_path / name).read_text() == "mine"


def test_an_overwriting_run_that_fails_at_once_loses_nothing(tmp_path):
    trained_weights(tmp_path)
    with pytest.raises(KeyboardInterrupt):
        trained_weights(tmp_path, overwrite_output_dir=True, callbacks=[At(1, kill)])
    assert (tmp_path / "checkpoint-4/optimizer.pt").exists()
