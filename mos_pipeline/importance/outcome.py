"""What a study's steps tell the report."""

from pydantic import Field

from mos_pipeline.base.outcome import Outcome


class StudyOutcome(Outcome):
    """Of `importance_<study>` and `subsets_<study>`."""

    rows_used: str = ""  # which of the corpus's splits the rows are from, in a sentence
    feature_sets: dict[str, list[str]] = {}  # the features of each group, or of each subset
    unmatched: list[str] | None = Field(default=None, exclude=True)  # published as a table
