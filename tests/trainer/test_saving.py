import json

from support.induction import trained_weights


def test_pushing_a_run_publishes_our_card_and_no_pickle(tmp_path, hub):
    trained_weights(tmp_path, push_to_hub=True, hub_model_id="me/run", hub_token="secret", save_steps=2)
    files = hub.repos["me/run"]
    assert {name.rpartition(".")[2] for name in files} == {"json", "md", "py", "safetensors"}
    assert b"Run 1: induction" in files["README.md"] and b"secret" not in files["training_args.json"]
    assert json.loads(files["config.json"])["training_runs"][0]["results"]["steps"] == 4
