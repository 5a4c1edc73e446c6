"""Find a word's meanings in a corpus, name them and count them."""

import itertools
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from acros.loading import load_model
from acros.meanings.corpus import PERIODS, Hit, search
from acros.meanings.finding import check_glosses, sort_uses
from acros.meanings.word_meanings import MEANINGS_PAGE
from acros_common.cli.files import announced, check_output, file_options
from acros_common.cli.flags import DEVICE_FLAGS, FILE_FLAGS, Flag, Parser, positive
from acros_common.data import read_rows, read_texts
from acros_common.data.file_lists import files_in
from acros_common.data.text_files import TEXT_COLUMNS
from acros_common.extras import require
from acros_common.figures import FIGURE, WITH_METADATA, save_figure
from storage_acros import write_text

FLAGS = (
    Flag("model", "A decoder's folder or Hub id. It needs no sense pathway."),
    Flag("word", "The word, in its dictionary form."),
    Flag("--file", "The corpus: a file, a folder or a pattern.", required=True),
    Flag("--group_column", "Also count by this column of a table, such as a year or an author."),
    Flag("--period", "That column holds dates: count by this period.", choices=PERIODS),
    Flag("--gloss", "A meaning of your own to count. Give two or more.", action="append", default=[]),
    Flag("--glosses", "Such meanings, one a line.", metavar="FILE"),
    Flag("--num_meanings", "Find this many meanings. By default the uses decide.", type=positive),
    Flag("--forms", "The word's other forms. By default a lemmatiser finds them.", nargs="+"),
    Flag("--language", "The corpus's language, for the lemmatiser. By default that of its first texts."),
    Flag("--concordance", "Also print every use.", action="store_true"),
    Flag("--html", "Also write a page with the counts and a concordance.", metavar="FILE"),
    Flag("--plot", "Also draw the shares, as a PNG, SVG or PDF file.", metavar="FILE"),
    *FILE_FLAGS,
    *DEVICE_FLAGS,
)


def main(argv: Sequence[str]) -> None:
    """Run `acros meanings`."""
    flags = Parser("acros meanings", __doc__, FLAGS).parse_args(argv)

    # Refuse bad input before the model is loaded, even if it is on the corpus's last line.
    check_output(flags.html, MEANINGS_PAGE, flags.file, flags.glosses)
    check_output(flags.plot, FIGURE, flags.file, flags.glosses)
    if flags.plot:
        require("matplotlib", "plots")
        if Path(flags.plot).suffix.lower() not in WITH_METADATA:
            raise ValueError(f"--plot {flags.plot}; give a name that ends in {' or '.join(WITH_METADATA)}")
    glosses = [*flags.gloss, *(read_texts(flags.glosses, encoding=flags.encoding) if flags.glosses else ())] or None
    check_glosses(glosses, flags.num_meanings)
    hits = _search(flags)

    model, tokenizer = load_model(flags.model, flags.dtype, flags.device)
    found = sort_uses(model, tokenizer, flags.word, hits, glosses, flags.num_meanings)
    print(f"{found}\n\n{found.concordance()}" if flags.concordance else found)
    if flags.html:
        write_text(flags.html, found.to_html(), MEANINGS_PAGE)
    if flags.plot:
        save_figure(found.plot(), flags.plot)


def _search(flags: Namespace) -> list[Hit]:
    texts: Iterable[str] = announced(read_texts(flags.file, **file_options(flags)), sys.stderr)
    groups = None
    if flags.group_column:
        first, second = itertools.tee(_grouped_rows(flags))
        texts, groups = (text for text, _ in first), (group for _, group in second)
    return search(texts, flags.word, groups, flags.period, flags.forms, flags.language)


def _grouped_rows(flags: Namespace) -> Iterator[tuple[Any, ...]]:
    columns = [[flags.text_column] if flags.text_column else TEXT_COLUMNS, [flags.group_column]]
    options = {"encoding": flags.encoding, "delimiter": flags.delimiter}
    for path in files_in(flags.file) or [flags.file]:
        for row in read_rows(path, columns, **options, column_flag="--text_column and --group_column"):
            yield row.values
