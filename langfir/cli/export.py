"""Write a vector as a llama.cpp control vector."""

from collections.abc import Sequence

from acros_common.cli.parser import Parser
from langfir import SteeringVector
from langfir.vector.export import export_gguf


def main(argv: Sequence[str]) -> None:
    parser = Parser(prog="langfir export", description=__doc__)
    parser.add_argument("--vectors", default="vectors", help="A folder, file or Hub repository of vectors.")
    parser.add_argument("--language", help="Needed if there are several.")
    parser.add_argument("--output", help="By default LANGUAGE.gguf.")
    flags = parser.parse_args(argv)

    vector = SteeringVector.from_pretrained(flags.vectors, flags.language)
    path = flags.output or f"{vector.language}.gguf"
    if not path.lower().endswith(".gguf"):
        raise ValueError(f"--output {path}; give a name that ends in .gguf")
    export_gguf(vector, path)
    print(f"saved to {path}; use it with: llama-cli -m MODEL.gguf --control-vector {path}")
