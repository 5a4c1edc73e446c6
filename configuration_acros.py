"""ACROS's configuration. This file travels with every checkpoint, so it needs only Transformers."""

import copy
import inspect
from typing import Any

from transformers import CONFIG_MAPPING, AutoConfig, PreTrainedConfig

try:  # In a checkpoint the files form a package; installed, they are top-level modules.
    from .storage_acros import check_version
except ImportError:
    from storage_acros import check_version

FORMAT_VERSION = 4
SENSE_NETWORKS = ("paper", "dictionary", "meanings")
USUAL_NORM_EPS = 1e-5
MAX_SENSES = 1024
OUTPUT_MODES = ("residual", "backpack")
ACTIVATION_SETTINGS = ("hidden_activation", "hidden_act", "activation_function")  # Families name it differently.
NOT_THE_BACKBONES = ("name_or_path", "quantization_config", "dtype", "torch_dtype")  # Loading itself applies these.
RETIRED_SETTINGS = ("sense_table_size",)  # An earlier checkpoint holds them, and they change no result.

JsonObject = dict[str, Any]  # As acros_common.json_types has it, which a checkpoint cannot import.
Keywords = dict[str, Any]


class AcrosConfig(PreTrainedConfig):
    """A decoder's configuration, plus that of the sense pathway beside it.

    Args:
        text_config: the backbone's configuration. Without one, a default Llama's.
        num_senses: K, the sense vectors of each token. It must divide the width of the backbone's head.
        sense_intermediate_scale: the width of the sense network's last hidden layer, in embedding widths.
        sense_activation: the sense network's activation; by default the backbone's.
        output_mode: "residual" is ACROS, H = B + gM. "backpack" is the paper's control, in which a convex mixture
            of senses replaces B.
        base_model: the backbone's Hub id or folder name, for the model card.
        base_model_license: its licence id, for the model card.
        training_runs: the settings and results of each run that trained this model, oldest first.
        format_version: the format that a checkpoint was stored in. An earlier one is read, and saved as the newest.
            A later one is refused.
        sense_network: "paper" is the ACROS paper's MLP, which must be trained. "dictionary" is ours: a token's senses
            are its K nearest atoms, which `acros.build_dictionary` finds in the backbone's embeddings. "meanings" is
            that dictionary with a reader, which induction trains to give every word's senses in one pass.
        num_atoms: the size of that dictionary.
        sense_norm_eps: the epsilon of the LayerNorms in the paper's network.
        names_backbone: whether this is the configuration of a checkpoint that holds the pathway alone, and names its
            backbone in `backbone.json`. Saving sets it.
        lexicon_shape: the number of entries in the lexicon that `acros adapt` adds, and their width.

    Example:
        config = AcrosConfig(AutoConfig.from_pretrained("HuggingFaceTB/SmolLM2-135M"), num_senses=8)
        model = AcrosForCausalLM(config)  # With random weights; `from_backbone` keeps the decoder's.
    """

    model_type = "acros"
    sub_configs = {"text_config": AutoConfig}
    keys_to_ignore_at_inference = ["past_key_values", "cache"]

    def __init__(
        self,
        text_config: PreTrainedConfig | JsonObject | None = None,
        num_senses: int = 32,
        sense_intermediate_scale: int = 4,
        sense_activation: str | None = None,
        output_mode: str = "residual",
        base_model: str | None = None,
        base_model_license: str | None = None,
        training_runs: list[JsonObject] | None = None,
        format_version: int = FORMAT_VERSION,
        sense_network: str = "paper",
        num_atoms: int = 1024,
        sense_norm_eps: float = USUAL_NORM_EPS,
        names_backbone: bool = False,
        lexicon_shape: list[int] | None = None,
        **kwargs: Any,
    ) -> None:
        check_version("this checkpoint", format_version, FORMAT_VERSION)
        if not isinstance(num_senses, int) or not 1 <= num_senses <= MAX_SENSES:
            raise ValueError(f"num_senses={num_senses!r}; use a whole number from 1 to {MAX_SENSES}")
        if not isinstance(sense_intermediate_scale, int) or sense_intermediate_scale < 1:
            raise ValueError(f"sense_intermediate_scale={sense_intermediate_scale!r}; use a whole number, 1 or more")
        if output_mode not in OUTPUT_MODES:
            raise ValueError(f"output_mode={output_mode!r}; use one of {', '.join(OUTPUT_MODES)}")
        if sense_network not in SENSE_NETWORKS:
            raise ValueError(f"sense_network={sense_network!r}; use one of {', '.join(SENSE_NETWORKS)}")
        if sense_network != "paper":
            _check_dictionary(num_atoms, num_senses, output_mode)

        self.text_config = _backbone_config(text_config)
        self.num_senses = num_senses
        self.sense_intermediate_scale = sense_intermediate_scale
        self.sense_activation = sense_activation or _activation_of(self.text_config.get_text_config())
        self.output_mode = output_mode
        self.base_model = base_model
        self.base_model_license = base_model_license
        self.training_runs = training_runs or []
        self.sense_network = sense_network
        self.num_atoms = num_atoms
        self.sense_norm_eps = sense_norm_eps
        self.names_backbone = names_backbone
        self.lexicon_shape = lexicon_shape
        self.format_version = FORMAT_VERSION
        kwargs.setdefault("tie_word_embeddings", getattr(self.text_config, "tie_word_embeddings", False))
        super().__init__(**kwargs)

    @property
    def vocab_size(self) -> int:
        """The size of the backbone's vocabulary."""
        return self.get_text_config().vocab_size

    @vocab_size.setter
    def vocab_size(self, size: int) -> None:
        self.get_text_config().vocab_size = size

    @staticmethod
    def split_keywords(keywords: Keywords) -> tuple[Keywords, Keywords]:
        """Return the keywords that are settings of this class, and the others."""
        names = inspect.signature(AcrosConfig.__init__).parameters
        settings = {name: value for name, value in keywords.items() if name in names}
        others = {name: value for name, value in keywords.items() if name not in names}
        return settings, others

    def check_head_width(self, head_width: int) -> None:
        """Raise a ValueError unless the senses' queries and keys can share the width of the backbone's head evenly."""
        if head_width % self.num_senses:
            divisors = ", ".join(str(count) for count in range(1, 129) if head_width % count == 0)
            raise ValueError(
                f"num_senses={self.num_senses} does not divide the backbone's width, {head_width}; use {divisors}"
            )

    def get_text_config(self, decoder: bool | None = None, encoder: bool | None = None) -> PreTrainedConfig:
        """Return the decoder's configuration, which a multimodal backbone nests once more."""
        return self.text_config.get_text_config(decoder=decoder, encoder=encoder)

    @classmethod
    def from_dict(cls, config_dict: JsonObject, **kwargs: Any) -> "AcrosConfig | tuple[AcrosConfig, Keywords]":
        """Return the configuration that a `config.json` holds, as Transformers does. A plain decoder's is refused.

        A keyword that names one of the backbone's settings, such as `use_cache`, changes that.
        """
        model_type = config_dict.get("model_type", cls.model_type)
        if not config_dict.get("text_config") or model_type != cls.model_type:
            raise ValueError(
                f"this is the configuration of a {config_dict.get('model_type')!r} model, not of an ACROS checkpoint; "
                "wrap a plain decoder with AcrosForCausalLM.from_backbone"
            )
        config_dict = {name: value for name, value in config_dict.items() if name not in RETIRED_SETTINGS}
        wants_unused = kwargs.pop("return_unused_kwargs", False)
        config, unused = super().from_dict(config_dict, return_unused_kwargs=True, **kwargs)
        decoder_config = config.get_text_config()
        for name, value in kwargs.items():
            if name not in NOT_THE_BACKBONES and hasattr(decoder_config, name):
                setattr(decoder_config, name, value)
                unused.pop(name, None)
        return (config, unused) if wants_unused else config

    def to_dict(self) -> JsonObject:
        """Return what `config.json` holds. The backbone's path is left out, since it may be a private local one."""
        fields = super().to_dict()
        fields["text_config"].pop("_name_or_path", None)
        if fields.get("architectures"):  # `transformers serve` looks this name up in Transformers itself.
            fields["architectures"] = ["AutoModelForCausalLM"]
        return fields


def _check_dictionary(num_atoms: int, num_senses: int, output_mode: str) -> None:
    if not isinstance(num_atoms, int) or num_atoms < num_senses:
        raise ValueError(f"num_atoms={num_atoms!r}; use a whole number of at least num_senses, {num_senses}")
    if output_mode == "backpack":
        raise ValueError("the Backpack control needs the paper's sense network; leave out sense_network")


def _backbone_config(config: PreTrainedConfig | JsonObject | None) -> PreTrainedConfig:
    if isinstance(config, PreTrainedConfig):
        return copy.deepcopy(config)
    fields = dict(config or {})
    model_type = fields.pop("model_type", "llama")
    if model_type not in CONFIG_MAPPING:
        raise ValueError(f"the backbone's type {model_type!r} is unknown to this Transformers release; upgrade it")
    return CONFIG_MAPPING[model_type](**fields)


def _activation_of(config: PreTrainedConfig) -> str:
    for setting in ACTIVATION_SETTINGS:
        activation = getattr(config, setting, None)
        if isinstance(activation, str):
            return activation
    return "gelu"


AcrosConfig.register_for_auto_class()
