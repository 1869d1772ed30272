"""The steps from the unified corpus to the training set."""
