"""The role of every column: a field, a rater, kept or ignored. A doubt is a refusal."""
