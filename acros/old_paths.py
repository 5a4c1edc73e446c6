"""Import paths of release 0.1.0, and where their names are now. Our own code never uses the old ones."""

from acros_common.aliases import Moved

OLD_PATHS = {
    "acros.batching": Moved("acros_common.models.batching"),
    "acros.cards": Moved("acros_common.cards", "acros.card"),
    "acros.cli.dispatch": Moved("acros_common.cli.dispatch", "acros_common.cli.errors", "acros_common.cli.parser"),
    "acros.cli.options": Moved("acros_common.cli.options", "acros.cli.word_flags"),
    "acros.data": Moved("acros_common.data", "acros_common.languages"),
    "acros.data.cells": Moved("acros_common.data.cells"),
    "acros.data.columns": Moved("acros_common.data.columns"),
    "acros.data.delimited": Moved("acros_common.data.delimited"),
    "acros.data.files": Moved("acros_common.data.files"),
    "acros.data.filters": Moved("acros_common.data.filters"),
    "acros.data.holdout": Moved(
        "acros_common.data.texts",
        EVERY="acros_common.data.texts:HOLD_OUT_EVERY",
        MOST="acros_common.data.texts:MAX_HELD_OUT",
    ),
    "acros.data.hub": Moved("acros_common.hub"),
    "acros.data.json_values": Moved("acros_common.data.json_values"),
    "acros.data.languages": Moved("acros_common.languages"),
    "acros.data.pairs": Moved("acros_common.data.pairs"),
    "acros.data.records": Moved("acros_common.data.tables"),
    "acros.data.tables": Moved("acros_common.data.tables"),
    "acros.data.texts": Moved("acros_common.data.texts"),
    "acros.data.xml_files": Moved("acros_common.data.files"),
    "acros.extras": Moved("acros_common.extras"),
    "acros.geometry": Moved("acros.senses.geometry"),
    "acros.glosses": Moved(
        "acros.wsd.likelihood",
        "acros.wsd.probes",
        Question="acros.wsd.question:WsdQuestion",
        Scores="acros.wsd.question:GlossScores",
    ),
    "acros.judging": Moved("acros_common.language_id", "acros_common.repetition"),
    "acros.pathways": Moved("acros.senses.sense_reader", PathwayReading="acros.senses.sense_reader:SenseReader"),
    "acros.plots": Moved("acros_common.figures", "acros.senses.page", "acros.evaluation.bottleneck_plot"),
    "acros.reading": Moved(
        "acros.senses.prefix_tree",
        "acros.senses.checks",
        "acros_common.models.losses",
        "acros.senses.states",
        Tree="acros.senses.prefix_tree:PrefixTree",
    ),
    "acros.results": Moved("acros_common.results"),
    "acros.samples": Moved("acros_common.samples"),
    "acros.sentences": Moved("acros.senses.sentence_vectors"),
    "acros.shifts": Moved(
        "acros.steering.solver", Handles="acros.steering.solver:EditSolver", Target="acros.steering.solver:TargetTokens"
    ),
    "acros.stats": Moved("acros.evaluation.significance"),
    "acros.trainer.collators": Moved(
        "acros.trainer.induction.collator", "acros.trainer.sensia.collator", "acros.trainer.sensia.shared_rows"
    ),
    "acros.trainer.estimate": Moved("acros.trainer.dry_run"),
    "acros.trainer.induction_arguments": Moved("acros.trainer.induction.arguments"),
    "acros.trainer.initialisation": Moved("acros.trainer.induction.initialisation"),
    "acros.trainer.lexicon": Moved("acros.trainer.sensia.lexicon"),
    "acros.trainer.losses": Moved(
        "acros.trainer.next_token", "acros.trainer.induction.losses", "acros.trainer.sensia.losses"
    ),
    "acros.trainer.pair_stream": Moved("acros.trainer.sensia.pair_stream"),
    "acros.trainer.phases": Moved("acros.trainer.sensia.phases"),
    "acros.trainer.rows": Moved("acros.trainer.induction.packing", Row="acros.trainer.induction.packing:PackedRow"),
    "acros.trainer.sensia_arguments": Moved("acros.trainer.sensia.arguments"),
    "acros.trainer.shapes": Moved("acros.trainer.induction.preset_scaling"),
    "acros.wordnet": Moved("acros.wsd.wordnet"),
    "acros.words": Moved("acros.senses.words", locate="acros.senses.words:tokenize_span"),
}
