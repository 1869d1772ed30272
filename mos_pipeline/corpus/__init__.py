"""From label files to one corpus: shards, dedup, splits and calibration, as plain functions."""
