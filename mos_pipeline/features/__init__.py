"""Numbers about clips and frames: measured from videos, or joined from logs, tables and matrices.

`reading` reads one file, `joining` finds the clips that it is about, `merging` puts all features
side by side and averages them, and `step` builds the asset.
"""

from mos_pipeline.base.outcome import Outcome
from mos_pipeline.features.provenance import MeasuredWith


class FeaturesOutcome(Outcome):
    """The features that an entry has, and how they were measured."""

    name: str = ""  # of the manifest entry
    features: list[str] = []
    measured_with: MeasuredWith = MeasuredWith()
    table_with_contents: str | None = None  # a joined one that groups the clips by source
    reference_digests: dict[str, str] = {}  # by the clips' `reference`, or else `content`
