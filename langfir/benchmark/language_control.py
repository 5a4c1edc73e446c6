"""ACC x BLEU as a module of the `evaluate` library: `evaluate.load(langfir.metrics.EVALUATE_MODULE)`."""

# `evaluate` copies this file and parses its import lines: keep them absolute, and each on one line.
import datasets
import evaluate

from acros_common.language_id import DEFAULT_IDENTIFIER, LanguageIdentifier
from langfir.metrics import score

INPUTS = """
Args:
    predictions, references: one string each for every sentence.
    language: the code of the language that the predictions should be in.
    language_id: a fastText language-ID model, as a file or a Hub id.
    resamples: for the 95% bootstrap intervals; 0 gives none.
Returns:
    acc, bleu, acc_x_bleu and repetition, each also with _low and _high.
"""


class LanguageControl(evaluate.Metric):
    """The share of outputs in the target language, BLEU on those, and the product."""

    def _info(self) -> evaluate.MetricInfo:
        features = datasets.Features({"predictions": datasets.Value("string"), "references": datasets.Value("string")})
        return evaluate.MetricInfo(description=self.__doc__, citation="", inputs_description=INPUTS, features=features)

    def _compute(
        self,
        predictions: list[str],
        references: list[str],
        language: str,
        language_id: str = DEFAULT_IDENTIFIER,
        resamples: int = 1000,
    ) -> dict[str, float]:
        identifier = LanguageIdentifier(language_id)
        return score(predictions, references, language, identifier, resamples).figures()
