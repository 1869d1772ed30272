"""Entries of single votes or paired comparisons, pooled into a score for each clip."""
