"""The paper's evaluations, one a file. Each has a reader for the publisher's format, and `evaluate` for plain lists."""
