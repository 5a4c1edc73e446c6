"""Import paths of release 0.1.0, and where their names are now. Our own code never uses the old ones."""

from acros_common.aliases import Moved

OLD_PATHS = {
    "langfir.baselines": Moved("langfir.methods.baselines"),
    "langfir.blocks": Moved("langfir.activations.layers", "langfir.activations.identity"),
    "langfir.cache": Moved("langfir.activations.cache"),
    "langfir.calibration": Moved("langfir.discovery.calibration"),
    "langfir.export": Moved("langfir.vector.export"),
    "langfir.generation": Moved("langfir.vector.generation", "langfir.vector.completions"),
    "langfir.hooks": Moved("langfir.vector.hooks"),
    "langfir.language_control": Moved("langfir.benchmark.language_control"),
    "langfir.metrics": Moved("langfir.benchmark.metrics"),
    "langfir.plots": Moved("langfir.analysis.plots"),
    "langfir.positions": Moved("langfir.vector.generation_steps", "acros_common.models.generate_calls"),
    "langfir.readings": Moved(
        "langfir.activations.store",
        Readings="langfir.activations.store:ActivationStore",
        Texts="langfir.activations.store:TextSet",
    ),
    "langfir.sae_training": Moved("langfir.sae.training"),
    "langfir.storage": Moved("langfir.vector.storage", "langfir.vector.file_format"),
}
