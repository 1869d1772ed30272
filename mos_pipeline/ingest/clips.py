"""Finding each label's video on disk, and hashing it."""

import pyarrow as pa
import pyarrow.compute as pc

from mos_pipeline.base.errors import Refusal
from mos_pipeline.base.parallel import WORKERS, ordered_map, with_progress
from mos_pipeline.catalog.names import AMBIGUOUS, NO_MATCH, index_of_files
from mos_pipeline.ingest.rows import Rows
from mos_pipeline.readers import cells
from mos_pipeline.store.inputs import Inputs


class Clips:
    """The files below one folder."""

    def __init__(self, name: str, folder: str, inputs: Inputs) -> None:
        self._name, self._folder, self._digests = name, folder, inputs.digests
        self._files = inputs.tree(folder)
        if not self._files:
            raise Refusal(
                f"{name}: the clips folder {folder} is missing or empty. Mount it, or remove "
                "`clips` from the entry."
            )
        self._paths = pa.array([file.name for file in self._files])
        self._index = index_of_files(self._paths, folder, name)

    def fill(self, rows: Rows, excluded: cells.Mask) -> pa.Array:
        """Set the rows' `video_path`, and return their hashes with the gaps filled."""
        found = self._index.find(rows["src"], rows["content"])
        rows.note(found == NO_MATCH, f"no file in {self._folder}", rows["src"])
        rows.note(found == AMBIGUOUS, f"several files in {self._folder}", rows["src"])
        rows.fields["video_path"] = self._paths.take(pa.array(found, mask=found < 0))

        needed = (rows.alive | excluded) & ~cells.present(rows["src_sha256"]) & (found >= 0)
        wanted = list(dict.fromkeys(found[needed].tolist()))
        digests = ordered_map(
            lambda at: self._digests.of(self._files[at], "sha256"), wanted, 2 * WORKERS
        )
        hashed = dict(zip(wanted, with_progress(digests, f"{self._name}: clips"), strict=True))
        return pc.coalesce(rows["src_sha256"], pa.array(map(hashed.get, found), pa.string()))
