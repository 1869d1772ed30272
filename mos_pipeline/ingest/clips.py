"""Finding each label's video on disk, and hashing it."""

import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mos_pipeline.base.errors import Refusal
from mos_pipeline.base.parallel import WORKERS, log, ordered_map, with_progress
from mos_pipeline.base.text import VIDEO_SUFFIX
from mos_pipeline.catalog.scales import SCALE_CONVERSIONS, label_of
from mos_pipeline.ingest.rows import Rows
from mos_pipeline.readers import cells
from mos_pipeline.store.inputs import Inputs
from mos_pipeline.store.sources import Source


class Clips:
    """The files below one folder, by every name that a label could give them."""

    def __init__(self, name: str, folder: str, inputs: Inputs) -> None:
        self._name, self._folder, self._digests = name, folder, inputs.digests
        files = inputs.tree(folder)
        if not files:
            raise Refusal(
                f"{name}: the clips folder {folder} is missing or empty. Mount it, or remove "
                "`clips` from the entry."
            )
        known = SCALE_CONVERSIONS.get(label_of(name))
        self._depth = len(folder.replace("\\", "/").rstrip("/").split("/"))
        self._files: dict[str, list[tuple[tuple[int, ...], Source]]] = defaultdict(list)
        for file in files:
            for closeness, spelling in self._spellings(file, known.bare_name if known else None):
                self._files[spelling].append((closeness, file))

    def fill(self, rows: Rows, hashes: pa.Array) -> pa.Array:
        """`hashes`, with the gaps filled from the videos."""
        needed = rows.alive & ~cells.present(hashes)
        names = cells.only(rows["src"], needed).to_pylist()
        matches = [self._find(name) if name else [] for name in names]
        counts = np.array([len(files) for files in matches], int)
        rows.note(needed & (counts == 0), f"no file in {self._folder}", rows["src"])
        rows.note(needed & (counts > 1), f"several files in {self._folder}", rows["src"])

        files = list(dict.fromkeys(found[0] for found in matches if len(found) == 1))
        unread = sum(not self._digests.recall(file, "sha256") for file in files)
        log.info("%s: hashing %d clips, %d known already", self._name, unread, len(files) - unread)
        digests = ordered_map(lambda file: self._digests.of(file, "sha256"), files, 2 * WORKERS)
        hashed = dict(zip(files, with_progress(digests, f"{self._name}: clips"), strict=True))
        found = [hashed[files[0]] if len(files) == 1 else None for files in matches]
        return pc.coalesce(hashes, pa.array(found, pa.string()))

    def _find(self, name: str) -> list[Source]:
        path = name.replace("\\", "/").removeprefix("./")
        found = self._files.get(path) or self._files.get(path.lower(), [])
        nearest = min((closeness for closeness, _ in found), default=None)
        return list(dict.fromkeys(file for closeness, file in found if closeness == nearest))

    def _spellings(
        self, file: Source, bare_name: str | None
    ) -> Iterator[tuple[tuple[int, ...], str]]:
        """Names for a file, each with how far it is from the path below the clips folder."""
        parts = file.name.split("/")
        for start in range(len(parts)):
            path = "/".join(parts[start:])
            forms = [path, re.sub(VIDEO_SUFFIX, "", path)]
            if bare_name:
                forms.append(re.sub(bare_name, r"\1", path))
            for rank, form in enumerate(forms):
                yield (0, start > self._depth, rank), form
                if form != form.lower():
                    yield (1, start > self._depth, rank), form.lower()
