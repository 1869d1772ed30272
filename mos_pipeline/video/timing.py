"""Whether an encode's frames show the moments that its reference's do.

A few thousand pixels are followed through every frame, and judged a second or so at a time, so a
slip part way is found too, in memory that does not grow.
"""

import numpy as np
from numpy.typing import NDArray

Pixels = NDArray[np.floating]
Flags = NDArray[np.bool_]

WINDOW = 24  # Frames that are judged together. Windows overlap by half.
REACH = 8  # The largest offset that is tried.
_NOISE = 0.5  # A squared error, in levels, that is too small to mean anything.


class Timing:
    """Takes the same pixels of each pair of frames, in 8-bit levels."""

    def __init__(self) -> None:
        self._window: list[tuple[Pixels, Pixels, bool]] = []
        self._frames = self._judged = self._unlike = 0
        self._slip: tuple[int, int] | None = None

    def add(self, encode: Pixels, reference: Pixels) -> bool:
        """Take in the next pair, and say whether the encode's frame is a new one.

        A frame that repeats the last while the reference moves on, as at a lowered rate or in a
        freeze, is part of what the encode did, and no evidence of a mistake.
        """
        if len(self._window) == WINDOW:
            self._judge()
            del self._window[: WINDOW // 2]
        ours, theirs, new = encode.ravel(), reference.ravel(), True
        if self._window:
            last = self._window[-1]
            new = bool(_squares(ours - last[0]) >= 0.1 * _squares(theirs - last[1]))
        self._window.append((ours, theirs, new))
        self._frames += 1
        return new

    def fault(self) -> str | None:
        """After the last pair: what is wrong, with its remedy, if anything."""
        self._judge()
        if self._slip:
            start, offset = self._slip
            distance = {1: "1 frame", REACH: "many frames"}.get(
                abs(offset), f"{abs(offset)} frames"
            )
            return (
                f"{f'From about frame {start:,}, the' if start else 'The'} encode is offset: it "
                f"runs {distance} {'ahead of' if offset > 0 else 'behind'} its reference. "
                "Cut both to the same frames, or encode it again with `-fps_mode passthrough`."
            )
        if self._unlike > 0.25 * self._judged:
            return (
                "The encode does not show its reference's pictures. Check that this is the right "
                "reference, and that neither is cropped, turned or cut differently."
            )
        return None

    def _judge(self) -> None:
        ours, theirs, new = (np.stack(side) for side in zip(*self._window, strict=True))
        ours, theirs = (side - side.mean(axis=1, keepdims=True) for side in (ours, theirs))
        self._judged += int(new.sum())
        unlike = _unlike(ours, theirs) | _moves_otherwise(ours, theirs)
        self._unlike += int(np.sum(new & unlike))
        if not self._slip and (offset := _offset(ours, theirs, new)):
            self._slip = self._frames - len(ours), offset


def _unlike(ours: Pixels, theirs: Pixels) -> Flags:
    """Which frames hold much that the reference's do not explain. Blur only takes away."""
    own, other, shared = (
        (a * b).mean(axis=1) for a, b in ((ours, ours), (theirs, theirs), (ours, theirs))
    )
    unexplained = own - shared.clip(0) ** 2 / (other + 1e-6)
    return (unexplained > 0.5 * own) & (shared < 0.6 * own) & (unexplained > 6**2)


def _moves_otherwise(ours: Pixels, theirs: Pixels) -> Flags:
    """Where both change by more than grain would, and in unrelated ways: one scene, two times."""
    moves, truths = _changes(ours), _changes(theirs)
    moved, changed = _squares(moves), _squares(truths)
    unrelated = (moves * truths).sum(axis=1) < 0.1 * np.sqrt(moved * changed)
    return unrelated & (np.minimum(moved, changed) > 8**2 * ours.shape[1])


def _offset(ours: Pixels, theirs: Pixels, new: Flags) -> int:
    """By how many frames the encode is ahead, if another pairing is clearly the better one.

    A starved encoder lags, so nearer pictures are not enough unless they are far nearer. The
    changes from frame to frame, in which lasting errors cancel, must agree better too.
    """
    count, points = ours.shape
    distances = (_squares(ours)[:, None] + _squares(theirs) - 2 * ours @ theirs.T) / points
    moves, truths = _changes(ours), _changes(theirs)
    moved, changed, products = _squares(moves), _squares(truths), moves @ truths.T
    telling = new & (moved > 0.1 * moved.mean())
    reach = min(REACH, (count + 1) // 3)
    found = {}
    for offset in range(-reach, reach + 1):
        at = np.arange(max(0, -offset), count - max(0, offset))
        here, there = distances[at, at] + _NOISE, distances[at, at + offset] + _NOISE
        if there.sum() >= 0.99 * here.sum():
            continue
        bar = 0.9 if offset > 0 else 0.75 if telling[at].sum() > 2 else 0.4
        far_nearer = there[telling[at]].sum() < bar * here[telling[at]].sum()
        at = at[1:]
        agrees_here, agrees_there = (
            products[at, to].sum() / (np.sqrt(moved[at].sum() * changed[to].sum()) + 1e-6)
            for to in (at, at + offset)
        )
        if far_nearer or (len(at) > 1 and agrees_there > max(agrees_here, 0.3) + 0.15):
            found[offset] = there.sum() / here.sum()
    return min(found, key=found.__getitem__, default=0)


def _changes(rows: Pixels) -> Pixels:
    return np.diff(rows, axis=0, prepend=rows[:1])


def _squares(rows: Pixels) -> Pixels:
    return np.einsum("...i,...i->...", rows, rows)
