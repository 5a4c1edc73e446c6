"""Each causal family of Transformers equals its backbone at gate 0, or is refused by name.

`python tests/model/test_every_family.py`, with `tests` on the path, writes families.md beside it.
"""

import re
import tempfile
import textwrap
from collections import defaultdict

import pytest
import torch
import transformers
from torch.testing import assert_close
from transformers import AutoModelForCausalLM

from acros import AcrosForCausalLM
from backbone_acros import CACHE_NAME
from support.families import ALL_FAMILIES, tiny_family
from support.paths import ROOT
from support.tiny import random_ids, with_open_gate

PAGE = ROOT / "tests/model/families.md"
HEADING = "## Backbones for ACROS"
QUICK = ("llama", "falcon_h1", "qwen3_moe", "lfm2", "bloom", "mamba")
IDS = random_ids(2, 6) + 2
WORKS = "Works"
WORKS_UNCACHED = "Works, but refuses a cache"
NOT_CHECKED = "Not checked: our tiny configuration does not run, even without ACROS"


@torch.no_grad()
def outcome_of(family):
    """Return what the page says of `family`. A wrong result is an AssertionError."""
    try:
        backbone = tiny_family(family)
        backbone(IDS)
    except Exception:
        return NOT_CHECKED
    try:
        model = AcrosForCausalLM.from_backbone(backbone, num_senses=4)
    except ValueError as refusal:
        prefix = f"cannot wrap {type(backbone).__name__}: "
        assert str(refusal).startswith(prefix), refusal
        return "Refused: " + str(refusal).removeprefix(prefix).partition(";")[0]
    check_outputs(model, backbone)
    outcome = WORKS
    try:
        check_generation(model, backbone, use_cache=True)
    except ValueError as refusal:
        assert str(refusal).startswith(f"{type(backbone).__name__} keeps a cache of its own"), refusal
        check_generation(model, backbone, use_cache=False)
        outcome = WORKS_UNCACHED
    check_reloading(with_open_gate(model))
    return outcome


def check_outputs(model, backbone):
    options = {"labels": IDS, "output_hidden_states": True}
    if hasattr(backbone.config.get_text_config(), "output_router_logits"):
        options["output_router_logits"] = True
    if backbone.config.model_type == "git":  # Its own loss needs an image.
        del options["labels"]
    ours = model(IDS, **options)
    for name, expected in backbone(IDS, **options).items():
        if isinstance(expected, torch.Tensor) or name in ("hidden_states", "router_logits"):
            assert_close(ours[name], expected, msg=f"{name} differs")
        else:
            assert name == CACHE_NAME or name in ours


def check_generation(model, backbone, use_cache):
    mask = torch.tensor([[1] * 6, [0] * 2 + [1] * 4])
    options = {
        "attention_mask": mask,
        "min_new_tokens": 3,
        "max_new_tokens": 3,
        "do_sample": False,
        "use_cache": use_cache,
    }
    options |= {"output_logits": True, "return_dict_in_generate": True}
    assert_close(model.generate(IDS, **options).logits, backbone.generate(IDS, **options).logits, atol=1e-4, rtol=1e-4)


def check_reloading(model):
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        torch.use_deterministic_algorithms(True)  # It fills unwritten memory with NaN, so that luck hides nothing.
        try:
            loaded = AutoModelForCausalLM.from_pretrained(folder)
        finally:
            torch.use_deterministic_algorithms(False)
        assert_close(loaded(IDS).logits, model(IDS).logits)


def documented():
    sections = re.findall(r"^### (.*?) \(\d+\)\n\n(.*?)(?=^### |\Z)", PAGE.read_text(encoding="utf-8"), re.M | re.S)
    return {family: outcome for outcome, names in sections for family in re.findall(r"`(.*?)`", names)}


@pytest.mark.parametrize(
    "family", [pytest.param(family, marks=() if family in QUICK else pytest.mark.real) for family in ALL_FAMILIES]
)
@pytest.mark.filterwarnings("ignore")
def test_a_family_equals_its_backbone_or_is_refused_as_the_docs_say(family):
    outcome = outcome_of(family)
    if outcome == NOT_CHECKED and family not in QUICK:
        pytest.skip(outcome)
    assert outcome == documented().get(family, outcome)


def write_page():
    by_outcome = defaultdict(list)
    for family in ALL_FAMILIES:
        by_outcome[outcome_of(family)].append(f"`{family}`")
    lines = [
        PAGE.read_text(encoding="utf-8").partition(HEADING)[0] + HEADING,
        f"`tests/model/test_every_family.py` writes this file, from tiny random models of the {len(ALL_FAMILIES)} "
        f"causal families of\nTransformers {transformers.__version__}. A family works if, at gate 0, it has its "
        "backbone's logits, loss, other outputs and cached\ngeneration, and if it reloads whole.\n"
        "`mistral3` and `qwen3_vl` have no causal class, and work too.",
    ]
    for outcome in sorted(by_outcome, key=lambda outcome: ("WRN".index(outcome[0]), outcome)):
        lines += [f"### {outcome} ({len(by_outcome[outcome])})", textwrap.fill(", ".join(by_outcome[outcome]), 120)]
    PAGE.write_text("\n\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    write_page()
