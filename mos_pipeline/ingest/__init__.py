"""Labels, votes, pairs and lists turned into a shard, with the ledger of rows and columns."""

from mos_pipeline.base.outcome import Outcome


class ShardOutcome(Outcome):
    """What later steps need to know of a shard without reading it."""

    name: str = ""  # of the manifest entry
    is_present: bool = False  # false if it is optional and missing
    roles: dict[str, str] = {}  # by header: the name of its field, or rater, kept or ignored
    # The entry as YAML, if its clips seem to share sources that no setting gives.
    entry_without_sources: str | None = None
    has_contents_by_pattern: bool = False  # which a name of another shape may mislead
    has_distinct_sources: bool = False  # as `content_in_name: false` says
    extra_columns: dict[str, str] = {}  # the type of each column beyond the fixed ones
