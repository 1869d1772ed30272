"""The columns and counters of shards and of the unified corpus."""

import pyarrow as pa

UNIFIED = pa.schema(
    {
        "src": pa.string(),
        "src_sha256": pa.string(),
        "mos": pa.float64(),
        "mos_native": pa.float64(),
        "mos_native_scale": pa.string(),
        "mos_std_dev": pa.float64(),
        "mos_std_dev_unified": pa.float64(),
        "n_ratings": pa.int64(),
        "corpus": pa.string(),
        "corpus_source": pa.string(),
        "corpus_version": pa.string(),
        "width": pa.int64(),
        "height": pa.int64(),
        "framerate": pa.float64(),
        "duration_s": pa.float64(),
        "pix_fmt": pa.string(),
        "encoder_upstream": pa.string(),
        "ingested_at_utc": pa.string(),
    }
)
# In the unified corpus only if some entry gives them.
WHERE_GIVEN = pa.schema({"content": pa.string(), "vmaf": pa.float64(), "video_path": pa.string()})
# In shards only.
PROVENANCE = pa.schema(
    {
        "reference": pa.string(),  # the name of the clip's reference file
        "input_split": pa.string(),
        "input_file": pa.string(),
        "input_line": pa.int64(),
        "input_row": pa.int64(),  # from 0, among the entry's rows or clips, dropped ones included
    }
)
SHARD = pa.unify_schemas([UNIFIED, WHERE_GIVEN, PROVENANCE])

LEDGER = pa.schema(
    {
        "corpus": pa.string(),
        "file": pa.string(),
        "line": pa.int64(),
        "src": pa.string(),
        "reason": pa.string(),
        "cause": pa.string(),
        "value": pa.string(),
    }
)
# A shard's own ledger also says what dedup and splits must know about a dropped clip.
DROPPED_CLIP = (
    *("content", "reference", "src_sha256", "corpus_source", "input_split"),
    *("video_path", "width", "height", "framerate", "pix_fmt"),
)
SHARD_LEDGER = pa.schema([*LEDGER, *((name, pa.string()) for name in DROPPED_CLIP)])
TRAINING_COLUMNS = ("source_id", "split", "official_test", "mos_calibrated")

MALFORMED = "dropped_malformed"
UNKNOWN_CORPUS = "dropped_unknown_corpus"
BAD_SCALE = "dropped_bad_scale"
EXCLUDED = "dropped_excluded"
UNANCHORED = "dropped_unanchored"
REJECTED = "dropped_rejected_rater"  # of votes only
UNMATCHED = "dropped_unmatched"  # of the names in lists only
ON_EXCLUDE_LIST = "the clip is on the exclude list"  # the cause that also excludes its hash
NOT_SELECTED = "`only` leaves it out"
DROPS = (MALFORMED, UNKNOWN_CORPUS, BAD_SCALE, EXCLUDED, UNANCHORED)
DEDUPS = ("same_corpus_dedups", "cross_corpus_dedups")
AUDIT = ("rows_in", *DROPS, *DEDUPS, "rows_out")

# Rows are the same clip when this agrees. A hash has no separator, so it never equals a name.
IDENTITY = "coalesce(src_sha256, concat_ws(chr(31), corpus_source, lower(corpus), src))"
# SQL for the spread by which the rows of one clip compete. Rounding lets 0.56 * 25 tie with 14.
SPREAD = "if(mos_std_dev_unified > 0, round(mos_std_dev_unified, 9), 'inf')"
