"""Decoding videos: their facts, their VMAF and their fingerprints. Paths in, numbers out."""
