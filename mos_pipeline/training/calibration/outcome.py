"""What calibration came to."""

from mos_pipeline.base.outcome import Outcome


class CalibrationOutcome(Outcome):
    """The adopted lines, and what the report plots."""

    maps: dict[str, tuple[float, float]] = {}  # slope and intercept, by corpus
    curve: list[list[float]] = []  # VMAF and score
    points: dict[str, list[list[float]]] = {}  # mean VMAF and score, by corpus
