"""Signs that an entry's clips share sources which no setting gives, in a column or their names."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from mos_pipeline.base.errors import some
from mos_pipeline.base.text import normalised
from mos_pipeline.catalog import headers
from mos_pipeline.catalog.names import stems
from mos_pipeline.catalog.scales import SCALE_CONVERSIONS
from mos_pipeline.ingest.binder import SAMPLE_ROWS, Binding
from mos_pipeline.ingest.doubts import Doubt, Remedy
from mos_pipeline.ingest.entry import Entry
from mos_pipeline.ingest.name_patterns import FEWEST_SOURCES, source_patterns
from mos_pipeline.readers import cells

_MOST_PATTERNS = 3


def source_doubt(entry: Entry, shard: Path) -> Doubt | None:
    """For an entry with no contents, the doubt if a column or its names seem to hold sources."""
    own, binding = entry.settings, next(iter(entry.bindings.values()))
    field = "content" if entry.content_is_name else "src"
    batches = pq.ParquetFile(shard).iter_batches(SAMPLE_ROWS, None, [field, "mos", "corpus_source"])
    first = next(batches)
    first = first.filter(pc.invert(pc.is_in(first["corpus_source"], pa.array(SCALE_CONVERSIONS))))
    if not len(first):
        return None
    others = [*binding.unexplained, *binding.kept.values()]
    headed = [at for at in others if normalised(binding.table.columns[at]) in headers.SOURCES]
    columns = [*source_columns(binding, headed)]
    remedies = [
        binding.offer(f"{binding.listed([at])} is the source", content=at) for at in columns
    ]
    which, names = cells.codes(first[field])
    scores = np.bincount(which, first["mos"]) / np.bincount(which)
    patterns = source_patterns(names.to_pylist(), scores) if own.content_in_name is None else ()
    for pattern, sources, is_likely in islice(patterns, _MOST_PATTERNS):
        when = f"the sources are {some(sources, 3)}"
        remedies.append(Remedy.of(own, when, is_likely, content_in_name=pattern))
    if not remedies:
        return None
    none: dict[str, object] = {"ignore": binding.spelled(columns)}
    none |= {"content_in_name": False} if len(remedies) > len(columns) else {}
    return binding.doubt(
        f"clips such as '{names[0]}' seem to share sources, and nothing says which. One source "
        "could then be in both training and test.",
        [*remedies[:_MOST_PATTERNS], Remedy.of(own, "no two clips share a source", False, **none)],
        "Or write your own content_in_name, with the source as its one group.",
    )


def doubt_of_missing_contents(entry: Entry, shard: Path) -> Doubt | None:
    """The doubt if `content_in_table` or `content_in_name` leaves some clips with no source."""
    names = pq.read_table(shard, columns=["src"], filters=pc.field("content").is_null())["src"]
    if not len(names):
        return None
    own = entry.settings
    where = own.content_in_table.path if own.content_in_table else "content_in_name"
    finding = (
        f"{entry.name}: {where} gives no source for {some(names)}. "
        "One source could then be in both training and test."
    )
    if own.content_in_table:
        return Doubt(finding, advice="Add them there. A clip that shares no source may be its own.")
    wider = f".*?(?:{own.content_in_name})|(.+)"
    remedy = Remedy.of(own, "each of them is a source of its own", content_in_name=wider)
    return Doubt(finding, [remedy], "Otherwise widen the pattern, or delete it to get new offers.")


def source_columns(binding: Binding, columns: Iterable[int]) -> Iterator[int]:
    """Those of the columns that group the clips, and begin their names or are headed as sources."""
    name = binding.fields.get("src", ())
    for at in columns if name else ():
        groups, words = binding.distinct(at), binding.words(at)
        if not 1 < groups < binding.distinct(*name) == binding.distinct(*name, at):
            continue
        names, values = (stems(binding.sample([each])[each]).to_pylist() for each in (name[0], at))
        leads = all(str(a).startswith(str(b)) for a, b in zip(names, values, strict=True))
        is_headed = words & headers.SOURCES and words <= headers.SOURCE_HEADER
        is_website = words == {"source"} and groups < FEWEST_SOURCES and not binding.of_files([at])
        is_genre = groups < FEWEST_SOURCES or words & (headers.CONDITIONS | headers.GENRES)
        if (leads and (is_headed or not is_genre)) or (is_headed and not is_website):
            yield at
