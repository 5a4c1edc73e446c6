from transformers import TrainerCallback


class At(TrainerCallback):
    def __init__(self, step, action):
        self.step, self.action = step, action

    def on_step_begin(self, args, state, control, model, **kwargs):
        if state.global_step == self.step:
            self.action(model)


def kill(model):
    raise KeyboardInterrupt
