"""Numbers about clips and frames, from logs, tables and matrices, joined to clips by name."""
