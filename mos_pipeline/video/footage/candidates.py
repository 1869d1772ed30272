"""Which pairs of clips are worth comparing, found with faiss's hash index.

If most of a clip is in another, its middle is. So a run of frames from each clip's middle looks
for frames taken at intervals from all of the others, and shared openings are never asked about.
Two codes meet when one of their sixteen-bit words agrees. Nothing is trained, so whether a pair
is found depends on those two clips alone.
"""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

import faiss
import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from mos_pipeline.base.parallel import with_progress
from mos_pipeline.video.fingerprint import BITS, Codes

_RADIUS = 72  # bits
_WORD = 16  # bits
_VIEWS = 4  # the others lie between these
_RUN = 12  # frames that ask
_FEW = 4  # a clip with no more frames than this also asks for words that are one bit off
_INDEXED = 3_000_000  # codes in memory at a time
_ASKED = 4096  # codes at a time, which bounds the answers

Numbers = NDArray[np.int64]


@dataclass(frozen=True)
class _Block:
    """Codes, and the number of the clip that each came from."""

    codes: Codes
    clips: NDArray[np.int32]

    def words(self, word: int) -> NDArray[np.uint16]:
        return self.codes.view(np.uint16)[:, word]

    def led_by(self, word: int, rows: Numbers) -> Codes:
        """Some of the codes, with one word moved to the front, where the index looks."""
        words = self.codes.view(np.uint16).take(rows, axis=0)
        words[:, [0, word]] = words[:, [word, 0]]
        return words.view(np.uint8)


def candidates(
    asking: Sequence[int], asked: Sequence[int], codes: Callable[[int], Codes]
) -> Numbers:
    """Pairs of clips, one of each list, that have a frame in common. `pairs` reads the result."""
    found = np.empty(0, np.int64)
    if not asking or not asked:
        return found
    runs: tuple[list[tuple[int, Codes]], ...] = [], []
    for clip in asking:
        run = _middle(_changes(codes(clip)))
        runs[len(run) <= _FEW].append((clip, run))
    questions = [(flips, block) for flips in (0, 1) for block in _blocks(runs[flips])]
    del runs
    keys = ((clip, _spaced(_changes(codes(clip)))) for clip in asked)
    for block in _blocks(with_progress(keys, "Clips searched for near-duplicates")):
        with threadpool_limits(1):  # on batches this small, faiss's threads mostly wait
            for word in range(BITS // _WORD):
                found = _nearest([found, *_meetings(questions, block, word)])
    return found


def pairs(found: Iterable[Numbers]) -> Iterator[tuple[int, int]]:
    """Each pair once, the lesser clip first, starting with those whose frames are closest."""
    packed = _nearest(list(found))
    packed = packed[np.argsort(packed.astype(np.uint8), kind="stable")]
    return (divmod(int(pair) >> 8, 2**27) for pair in packed)


def _meetings(questions: list[tuple[int, _Block]], keys: _Block, word: int) -> Iterator[Numbers]:
    """Pairs that meet on one word, each packed as first clip, second clip and distance."""
    wanted = np.zeros(2**_WORD, bool)
    for flips, block in questions:
        for flip in (0, *(1 << bit for bit in range(_WORD * flips))):
            wanted[block.words(word) ^ flip] = True
    indexed = _in_order(keys.words(word), wanted)
    index = faiss.IndexBinaryHash(BITS, _WORD)
    index.add(keys.led_by(word, indexed))
    present = np.bincount(keys.words(word), minlength=2**_WORD) > 0
    for flips, block in questions:
        index.nflip = flips
        rows = _in_order(block.words(word), present | bool(flips))
        met = []
        for start in range(0, len(rows), _ASKED):
            batch = rows[start : start + _ASKED]
            limits, bits, hits = index.range_search(block.led_by(word, batch), _RADIUS + 1)
            ours = np.repeat(block.clips[batch], np.diff(limits).astype(int)).astype(np.int64)
            theirs = keys.clips[indexed[hits]]
            packed = (
                np.minimum(ours, theirs) << 35 | np.maximum(ours, theirs) << 8 | bits.astype(int)
            )
            met.append(_nearest([packed[ours != theirs]]))
        yield _nearest(met)


def _in_order(words: NDArray[np.uint16], wanted: NDArray[np.bool_]) -> Numbers:
    """The rows with a wanted word, sorted by it so that the index is walked and not jumped over."""
    rows = np.flatnonzero(wanted[words])
    return rows[np.argsort(words[rows], kind="stable")]


def _nearest(found: list[Numbers]) -> Numbers:
    """Each pair with its least distance."""
    packed = np.sort(np.concatenate([np.empty(0, np.int64), *found]))
    return packed[np.diff(packed >> 8, prepend=-1) > 0]


def _changes(codes: Codes) -> Codes:
    """The frames at which the picture has moved on, so that a held one comes once."""
    whole = codes[:, 0].view(np.uint64)
    travelled = np.zeros(len(codes), int)
    np.cumsum(np.bitwise_count(whole[1:] ^ whole[:-1]).sum(axis=1), out=travelled[1:])
    return codes[np.unique(travelled // 16, return_index=True)[1], :_VIEWS]


def _middle(codes: Codes) -> Codes:
    start = max(0, (len(codes) - _RUN) // 2)
    return codes[start : start + _RUN].copy()


def _spaced(codes: Codes) -> Codes:
    return codes[:: min(1 + len(codes) // 17, _RUN // 3)]


def _blocks(clips: Iterable[tuple[int, Codes]]) -> Iterator[_Block]:
    codes, owners = bytearray(), []
    for clip, frames in itertools.chain(clips, [(-1, np.empty(0, np.uint8))]):
        codes += frames.tobytes()
        owners += [clip] * (frames.size * 8 // BITS)
        if len(owners) >= _INDEXED or (owners and clip < 0):
            block = np.frombuffer(codes, np.uint8).reshape(len(owners), -1)
            yield _Block(block, np.array(owners, np.int32))
            codes, owners = bytearray(), []
