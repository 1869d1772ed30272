"""Input files, on disk or in object storage, behind one small interface."""
