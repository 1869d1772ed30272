"""Writing outputs so that the same rows always give the same bytes."""
