from acros.trainer.dry_run import dry_run
from support.induction import trainer_of
from support.tiny import tiny_acros


def test_a_dry_run_takes_a_few_steps_and_saves_nothing(tmp_path):
    trainer = trainer_of(tiny_acros(), tmp_path, max_steps=1000, save_steps=1)
    estimate = dry_run(trainer)
    assert (trainer.state.global_step, estimate.steps, list(tmp_path.iterdir())) == (4, 1000, [])
    assert estimate.seconds_a_step > 0 and estimate.peak_bytes > 1e8
