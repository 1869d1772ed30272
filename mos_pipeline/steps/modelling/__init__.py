"""The steps that follow the training set: models, evaluations, studies and exports."""
