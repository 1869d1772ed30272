"""What measuring and joining an entry's features came to."""

from mos_pipeline.base.outcome import Outcome


class FeaturesOutcome(Outcome):
    """The features that an entry has, and where its `vmaf` came from."""

    name: str = ""  # of the manifest entry
    features: list[str] = []
    vmaf_model: str | None = None  # where the logs or the measurement tell
