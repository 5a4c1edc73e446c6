import pytest
import torch
from torch.testing import assert_close

import langfir
from langfir.serving.transcripts import Transcript, answer_log_probabilities, as_batch, hooked
from langfir.vector.steering import Steering
from support.tiny import tiny_backbone, tiny_clamp


@pytest.mark.parametrize("positions", ["last", "all"])
def test_one_pass_over_transcripts_gives_what_steered_generation_gave(positions):
    model = tiny_backbone()
    clamp = tiny_clamp(opening_token=41)
    transcripts = []
    logits = []
    for prompt, length in (([5, 6, 7, 41], 4), ([8, 9], 3)):
        options = {"max_new_tokens": length, "output_logits": True, "return_dict_in_generate": True}
        output = langfir.generate(model, clamp, torch.tensor([prompt]), positions=positions, **options)
        transcripts.append(Transcript(prompt, output.sequences[0, len(prompt) :].tolist()))
        logits += output.logits

    batch = as_batch(transcripts, model.device)
    with hooked(model, Steering(clamp.operation, positions=positions), batch):
        assert_close(answer_log_probabilities(model, batch), torch.cat(logits).log_softmax(-1), atol=2e-4, rtol=1e-4)
