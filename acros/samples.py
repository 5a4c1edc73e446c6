"""The sample files that the examples read. LangFIR reads them too, so they lie in `acros_common`."""

from acros_common.samples import sample_path

__all__ = ["sample_path"]
