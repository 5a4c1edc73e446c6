"""XML, gzipped or not, one element at a time."""

from collections.abc import Iterator
from xml.etree import ElementTree

from acros_common.data.files import StrPath, reading


def read_elements(path: StrPath, tag: str) -> Iterator[ElementTree.Element]:
    """Yield each `tag` element. External entities are never fetched, and expat bounds the expansion of others."""
    found = False
    with reading(path) as file:
        try:
            for _, element in ElementTree.iterparse(file):
                if element.tag.rpartition("}")[2] == tag:  # in any namespace
                    found = True
                    yield element
                    element.clear()
        except ElementTree.ParseError as error:
            raise ValueError(
                f"{path} is not whole XML ({error}); get a fresh copy, or save it in the encoding that it declares"
            ) from error
    if not found:
        raise ValueError(f"{path} has no <{tag}> element; check that it is the data set's own file")
