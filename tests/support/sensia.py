"""Short SENSIA runs of tiny models."""

from acros.trainer import SensiaArguments, SensiaTrainer
from support.tiny import sentences, tiny_acros

WHOLE_PAIRS = list(zip(sentences("en"), sentences("id"), strict=True))


PAIRS = [(source[: 20 + 2 * index], target[: 44 - index]) for index, (source, target) in enumerate(WHOLE_PAIRS)]


def make_trainer(folder, model=None, pairs=PAIRS, held_out=None, callbacks=None, **options):
    defaults = {"max_steps": 6, "per_device_train_batch_size": 4, "warmup_steps": 0, "disable_tqdm": True}
    args = SensiaArguments(str(folder), **{**defaults, **options})
    return SensiaTrainer(model or tiny_acros(), args, train_dataset=pairs, eval_dataset=held_out, callbacks=callbacks)


def weights(model):
    return {name: value.clone() for name, value in model.state_dict().items()}


def trained_weights(folder, **options):
    trainer = make_trainer(folder, **options)
    trainer.train()
    return weights(trainer.model)
