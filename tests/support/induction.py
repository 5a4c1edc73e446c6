"""Short induction runs of tiny models."""

from acros.trainer import InductionArguments, InductionTrainer
from support.tiny import prose, tiny_acros, tiny_tokenizer

TEXTS = [text[: 40 + 13 * index] for index, text in enumerate(prose()[:12])]


def make_trainer(folder, model=None, texts=TEXTS, held_out=None, callbacks=None, **options):
    defaults = {"max_length": 32, "max_steps": 4, "learning_rate": 1e-3, "warmup_steps": 0, "disable_tqdm": True}
    args = InductionArguments(str(folder), **{**defaults, **options})
    return InductionTrainer(
        model or tiny_acros(), args, train_dataset=texts, eval_dataset=held_out, callbacks=callbacks
    )


def trained_weights(folder, **options):
    trainer = make_trainer(folder, **options)
    trainer.train()
    return trainer.model.state_dict()


def trainer_of(model, folder, **options):
    """Return a trainer with the preset's own learning rates and length."""
    args = InductionArguments(str(folder), max_length=32, **options)
    return InductionTrainer(model, args, train_dataset=prose(), processing_class=tiny_tokenizer())
