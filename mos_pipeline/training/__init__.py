"""From the corpus to a model: splits, calibration, fitting, and exports for trainers."""
