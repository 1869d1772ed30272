"""The steps from each entry's files to the unified corpus."""
