"""The simulated device refuses each kind of mistake, and allows what a GPU does. test_device.py runs this file."""

import copy

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from support.device import DEVICE, like_mps
from support.tiny import random_ids, tiny_backbone

SQUARE = torch.tensor([[2.0, 1.0], [1.0, 3.0]])
ROWS = torch.tensor([1, 0])
MIXED = "one device"

# Each takes SQUARE, on the CPU or on the device.
NO_GPU_DOES = {
    "add": (lambda x: x + SQUARE, MIXED),
    "multiply matrices": (lambda x: SQUARE @ x, MIXED),
    "concatenate": (lambda x: torch.cat([x, SQUARE]), MIXED),
    "stack scalars": (lambda x: torch.stack([x.sum(), SQUARE.sum()]), MIXED),
    "add to a scalar in place": (lambda x: torch.zeros(()).add_(x.sum()), MIXED),
    "embed": (lambda x: F.embedding(ROWS, x), MIXED),
    "gather": (lambda x: x.gather(0, ROWS[None]), MIXED),
    "mask": (lambda x: x.masked_fill(SQUARE > 1, 0), MIXED),
    "index the CPU": (lambda x: SQUARE[x.argmax(0)], MIXED),
    "put values from the CPU": (lambda x: x.index_put((ROWS,), SQUARE), MIXED),
    "forget a factory's device": (lambda x: x * torch.arange(2), MIXED),
    "mix in inference mode": (torch.inference_mode()(lambda x: F.linear(x, SQUARE)), MIXED),
    "draw from the CPU's generator": (
        lambda x: torch.randn(2, device=x.device, generator=torch.Generator()),
        "generator",
    ),
    "call numpy()": (lambda x: x.numpy(), "to numpy"),
    "hand it to NumPy": (np.asarray, "to numpy"),
}
MPS_LACKS = {
    "double()": (lambda x: x.double(), "float64"),
    "a float64 sum": (lambda x: x.sum(dtype=torch.float64), "float64"),
    "a float64 factory": (lambda x: torch.ones(2, dtype=torch.float64, device=x.device), "float64"),
    "moving float64": (lambda x: SQUARE.double().to(x.device), "float64"),
    "leaving as float64": (lambda x: x.to("cpu", torch.float64), "float64"),
    "NumPy's floats": (lambda x: torch.tensor(np.ones(2), device=x.device), "float64"),
    "eigh": (lambda x: torch.linalg.eigh(x).eigenvalues, "no kernel"),
    "eigh in inference mode": (torch.inference_mode()(torch.linalg.eigvalsh), "no kernel"),
    "svdvals": (torch.linalg.svdvals, "no kernel"),
    "pinv": (lambda x: torch.linalg.pinv(x, hermitian=True), "no kernel"),
    "lstsq": (lambda x: torch.linalg.lstsq(x, x).solution, "no kernel"),
    "mode": (lambda x: x.mode().values, "no kernel"),
}
EVERY_GPU_DOES = {
    "multiply by a scalar from the CPU": lambda x: x * SQUARE.sum(),
    "take indices from the CPU": lambda x: x[ROWS][[0], :],
    "copy from the CPU": lambda x: torch.empty_like(x).copy_(SQUARE),
    "make tensors": lambda x: torch.tensor([1, 2], device=x.device) + torch.eye(2, device=x.device) + x.new_tensor(3),
    "go to float64 on the CPU": lambda x: x.cpu().double().inverse().to(x),
    "give numbers to Python": lambda x: x.new_tensor([*x[0].tolist(), x.sum().item()]),
    "change a shape in place": lambda x: x.clone().unsqueeze_(0) + 1,
    "write through a view": lambda x: (own := x.clone(), own[0].zero_())[0],
    "copy deeply": lambda x: copy.deepcopy(x).zero_() + x,
    "cholesky": torch.linalg.cholesky,
}


@pytest.mark.parametrize("name", NO_GPU_DOES)
def test_it_refuses_what_cuda_does(name):
    mistake, message = NO_GPU_DOES[name]
    mistake(SQUARE)
    with pytest.raises((RuntimeError, TypeError), match=message):
        mistake(SQUARE.to(DEVICE))


@pytest.mark.parametrize("name", MPS_LACKS)
def test_only_the_variant_refuses_what_mps_lacks(name):
    call, message = MPS_LACKS[name]
    assert_close(call(SQUARE.to(DEVICE)).cpu(), call(SQUARE))
    with like_mps(), pytest.raises((NotImplementedError, TypeError), match=message):
        call(SQUARE.to(DEVICE))


@pytest.mark.parametrize("name", EVERY_GPU_DOES)
def test_it_allows_what_every_gpu_does(name):
    with like_mps():
        result = EVERY_GPU_DOES[name](SQUARE.to(DEVICE))
    assert result.device == DEVICE
    assert_close(result.cpu(), EVERY_GPU_DOES[name](SQUARE))


def test_a_moved_model_keeps_its_weights_tied_and_has_the_cpus_gradients():
    models = [tiny_backbone(), tiny_backbone().to(DEVICE)]
    for model in models:
        ids = random_ids(2, 9).to(model.device)
        model(ids, labels=ids).loss.backward()
    on_cpu, moved = models
    assert moved.lm_head.weight is moved.model.embed_tokens.weight
    assert moved.lm_head.weight.grad.device == DEVICE
    assert_close(moved.lm_head.weight.grad.cpu(), on_cpu.lm_head.weight.grad)


def test_a_parameter_takes_new_data():
    weight = torch.nn.Parameter(SQUARE.to(DEVICE))
    weight.data = weight.data.half() * 2
    assert_close(weight.cpu(), SQUARE.half() * 2)
