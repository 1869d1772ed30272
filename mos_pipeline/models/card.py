"""The JSON beside a built model: how to feed it, what it was made from, and which clips it saw."""

import base64
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash
from pydantic import BaseModel

from mos_pipeline.catalog.names import content_keys, stems
from mos_pipeline.features.provenance import MeasuredWith
from mos_pipeline.readers import cells

if TYPE_CHECKING:  # scoring a video needs neither pandas nor DuckDB
    from mos_pipeline.dataset.examples import Clips

CLUES = ("src", "src_sha256", "content", "reference", "source_id", "corpus_source", "mos_native")
NO_BETTER = "On new sources the model does no better than its baseline. Train it on more sources."
# Between two corpora of 150,000 clips, the chance of any false match is under one in a thousand.
_DIGEST = np.dtype("S6")
_LEAST_TELLING, _MOST_TELLING = 3, 16  # features that tell a clip
_DISTINCT = 0.9  # the share of training clips that those must tell apart


class ModelCard(BaseModel):
    """A built model's JSON. Earlier releases wrote none of the fields that have defaults."""

    features: list[str]  # in the order of the input's columns
    target: str
    estimator: dict[str, Any]
    missing_values: list[float]  # what the file puts in place of each feature's NaN or infinity
    features_left_out: dict[str, str]  # with the cause
    unit: str  # of the rows: "clips" or "frames"
    training_rows: int
    training_corpora: list[str]
    training_sources: int
    training_sources_sha256: str  # of their sorted ids, joined by newlines
    features_unused: list[str] = []  # inputs to which the fit gave no weight
    beats_baseline: bool = True
    build: str | None = None  # as in `summary.json`
    version: str | None = None  # of mos-pipeline
    inputs: dict[str, str] = {}  # a digest for each path in the manifest
    measured_with: MeasuredWith = MeasuredWith()
    training_digests: str = ""  # see `training_digests`

    def has_seen(self, clips: "Clips | pa.Table") -> cells.Mask:
        """Which clips the model was trained on, or share a source with one that it was.

        Args:
            clips: A corpus, or a table with a row for each clip and any of the columns `CLUES`.
        """
        known = np.frombuffer(base64.b64decode(self.training_digests), _DIGEST)
        hits = np.zeros(len(clips), bool)
        if not isinstance(clips, pa.Table):
            for table, clip in clips.descriptions(CLUES):
                hits[clip[self.has_seen(table)]] = True
            if all(map(clips.find, self.features)):
                hits |= self.has_seen(pa.table({"features": _feature_keys(clips, self.features)}))
            has_source = cells.present(clips.column("source_id"))
            return hits | (has_source & np.isin(clips.sources, clips.sources[hits]))
        for keys in _keys(clips):
            hits[cells.present(keys)] |= np.isin(_digests(keys), known)
        return hits


def training_digests(clips: "Clips", is_trained: cells.Mask, features: list[str]) -> str:
    """Short digests of these clips' names, sources, hashes and features, sorted, in base64."""
    digests = [
        _digests(keys.filter(is_trained[clip]))
        for table, clip in clips.descriptions(CLUES)
        for keys in _keys(table)
    ]
    rows = _feature_keys(clips, features).filter(is_trained).drop_null()
    if len(rows.unique()) >= _DISTINCT * len(rows):  # unlike settings, which other clips share
        digests.append(_digests(rows))
    return base64.b64encode(np.unique(np.concatenate(digests)).tobytes()).decode()


def _feature_keys(clips: "Clips", features: list[str]) -> pa.Array:
    """A few of each clip's features as text, which tell it under any name. Few need its score."""
    names = features[:: len(features) // _MOST_TELLING + 1]
    rows = clips.values([*names, "mos"] if len(names) < _LEAST_TELLING else names, np.float32)
    return pa.array(
        [None if np.isnan(row).any() else row.tobytes().hex() for row in rows], "string"
    )


def _digests(keys: pa.Array) -> np.ndarray:
    encoded = keys.drop_null().cast(pa.binary()).to_pylist()
    return np.array(list(map(xxhash.xxh3_64_digest, encoded)), _DIGEST)


def _keys(table: pa.Table) -> Iterator[pa.Array]:
    """Columns of text, any of which tells a clip or its source in another project.

    Published models hold digests of these, so their spelling must never change. Many corpora count
    from 1, so a number is a name only with its score, and a content only with its corpus.
    """

    def column(name: str) -> pa.Array:
        if name not in table.column_names:
            return pa.nulls(len(table), pa.string())
        return table[name].combine_chunks().cast(pa.string())

    def spelled(names: pa.Array, beside_numbers: pa.Array) -> pa.Array:
        keys = content_keys(names)
        numbered = pc.binary_join_element_wise(beside_numbers, keys, "/")
        return pc.if_else(cells.matches(keys, r"^[\dX]+$"), numbered, keys)

    def last(paths: pa.Array) -> pa.Array:
        return pc.replace_substring_regex(stems(paths), "^.*/", "")

    yield pc.utf8_lower(column("src_sha256"))
    yield column("reference_sha256")
    yield column("features")
    yield column("source_id")
    for original in (column("content"), column("reference")):
        yield spelled(last(original), column("corpus_source"))
    # A file name tells a clip without its folder, unless others share it, as in `park/low.mp4`.
    paths, files = column("src"), last(column("src"))
    folders = pa.table({"file": files, "path": stems(paths)}).group_by(["file", "path"])
    counts = folders.aggregate([])["file"].value_counts()
    shared = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
    for names in (paths, cells.only(files, ~cells.mask(pc.is_in(files, shared)))):
        yield spelled(names, column("mos_native"))
