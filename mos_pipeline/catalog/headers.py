"""The one table of known headers, as `base.text.normalised` spells them, and of known cells."""

import re
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Words:
    """The headers that a field matches beside its own name, separated by spaces."""

    usual: str = ""  # two of these in one table are a doubt for the user to settle
    rare: str = ""  # in order of preference, and only where no usual one is found


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


CLIP_FIELDS = {
    "src": Words(
        "name file filename filepath clip clipname clipid video videoname videoid videofile "
        "videopath videolist vid path stimulus pvs",
        "pvsid pvsname videonames filenames names imagename image imgname imgpath imagepath "
        "disimgpath disvideopath distorted disvideo stimulusname stimulusid",
    ),
    "src_sha256": Words("sha256"),
    "mos": Words("score dmos meanopinionscore meanscore videoscore mosscore rating", "scores"),
    "mos_std_dev": Words("std sd stddev stdev standarddeviation mosstd mossd sos"),
    "n_ratings": Words(
        "n nvotes numratings numvotes subjects nsubjects numsubjects "
        "nsubj numsubj nraters numraters nobservers numobservers nviewers numviewers",
    ),
    "ci": Words(rare="ci95 95ci mosci confidenceinterval"),
    "corpus": Words(),
    "corpus_source": Words(),
    "corpus_version": Words(),
    "width": Words(),
    "height": Words(),
    "framerate": Words("fps"),
    "duration_s": Words(),
    "pix_fmt": Words("pixelformat"),
    "encoder_upstream": Words(),
    "ingested_at_utc": Words(),
    "content": Words(
        rare="contentname scene scenename sourcevideo sourcename sourceclip srcname contentid "
        "sceneid sourceid srcid refid refids"
    ),
    "reference": Words(
        rare="referencefile referencepath referencename referencevideo reffile refpath refname "
        "refnames refvideo refvideopath refimgpath ref"
    ),
    "vmaf": Words(),
    "split": Words(rare="set subset partition"),
    "is_test": Words(),
    # Not `is_valid`: it may mean usable, and LSVQ sets it on nearly all of its test clips.
    "is_val": Words("isvalidation"),
    "is_train": Words(),
}
RATERS = _set(
    "rater subject observer participant worker user viewer tester assessor annotator judge"
)
CLIPS = _set("clip video vid pvs stimulus sequence hrc q question")
_FROM_VOTES = ("mos_std_dev", "n_ratings", "ci")
VOTE_FIELDS = {field: words for field, words in CLIP_FIELDS.items() if field not in _FROM_VOTES} | {
    "mos": Words("score vote rating opinionscore", "scores"),
    "rater": Words(" ".join(f"{word} {word}id" for word in sorted(RATERS))),
    "is_reference": Words("isref", "hiddenreference hiddenref"),
}
_SIDES = "video{0} {0}video clip{0} {0}clip"
PAIR_FIELDS = {
    "a": Words("clipa videoa itema srca conditiona left first", _SIDES.format("left")),
    "b": Words("clipb videob itemb srcb conditionb right second", _SIDES.format("right")),
    "winner": Words("preferred chosen choice"),
    "loser": Words(),
    "a_won": Words(rare="awins isaselected"),
    "wins_a": Words("votesa counta avotes"),
    "wins_b": Words("votesb countb bvotes bwins"),
    "ties": Words("draws"),
    "count": Words(
        "n num votes nvotes wins times freq frequency weight",
        "counts numvotes votecount nwins numwins ncomparisons numcomparisons",
    ),
    "content": CLIP_FIELDS["content"],
}
SPLIT_FIELDS = ("split", "is_test", "is_val", "is_train")
LIST_FIELDS = {field: CLIP_FIELDS[field] for field in ("src", "content", *SPLIT_FIELDS)}
ANCHOR_FIELDS = {field: CLIP_FIELDS[field] for field in ("src", "mos", "content")}
# A table that is there to give sources may head them in ways that would be ambiguous in labels.
CONTENT_FIELDS = {
    "content": Words(
        rare=f"{CLIP_FIELDS['content'].rare} reference {CLIP_FIELDS['reference'].rare} "
        "source seq sequence original src"
    ),
    "src": CLIP_FIELDS["src"],
}
# In a table of features, these are no features.
FEATURE_FIELDS = {
    "src": Words(CLIP_FIELDS["src"].usual, f"{CLIP_FIELDS['src'].rare} filespec"),
    "content": CLIP_FIELDS["content"],
    "frame": Words("framenum frameno frameindex frameidx"),
    "vmaf_model": Words(),
}

NUMERIC_FIELDS = _set("mos mos_std_dev n_ratings ci width height framerate duration_s vmaf count")
# Headers with other meanings too. Values that do not suit their field raise a doubt.
AMBIGUOUS_HEADERS = _set("n num reference ref set subset partition")

SPLIT_NAMES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}
FLAGS = {
    **dict.fromkeys(["true", "t", "yes", "y", "1", "1.0", "1,0"], True),
    **dict.fromkeys(["false", "f", "no", "n", "0", "0.0", "0,0"], False),
}
# What may be said of a comparison, other than a clip's name, and the share of the win that is a's.
TIES = dict.fromkeys(["tie", "draw", "equal", "same", "="], 0.5)
WINNERS = {"a": 1.0, "left": 1.0, "first": 1.0, "b": 0.0, "right": 0.0, "second": 0.0} | TIES
GRADES = _set("excellent good fair poor bad perceptible annoying")
ACR_GRADES = {"bad": "1", "poor": "2", "fair": "3", "good": "4", "excellent": "5"}  # ITU-T P.910
RESHAPE = (
    "Counts for each grade, a grid of sources by conditions and nested lists are not read: save "
    "them with a row for each clip or vote."
)
# What heads a row that sums up the others. The first are left out unremarked at a table's foot.
TOTAL_ROW = r"(?i)^((grand )?totals?|sum|average|mean)(:.*)?$"
SUMMARY_ROW = (
    r"(?i)^((grand |sub)?totals?|sum|average|avg|mean|median|overall|std|sd|stdev|count):?$"
)
EXTREME_ROW = r"(?i)^(min|max):?$"  # may be a rater's name

# The rest match one word of a header, such as `crf` in `x264 CRF`.
SUMMARIES = _set(
    "mos dmos mean average avg median total sum var variance std stdev stddev deviation sem sos "
    "count"
)
DIFFERENCES = _set("dmos diff difference differential")  # scores that may count either way
MEANS = _set("mos mean average avg")
STATISTICS = SUMMARIES | _set("n num sd se ci min max votes ratings subjects")
# What numbers raters' columns, as in `s01` or `vote_3`.
RATER_SERIES = RATERS | _set("r s u o p subj sub obs vote score rating")
# What makes two showings of one file, or two files of one name, different things to score.
CONDITIONS = _set(
    "screen device display context environment viewing distance condition hrc codec encoder crf qp "
    "bitrate kbps mbps resolution level preset"
)
SOURCES = _set("src source seq sequence scene content original ref reference")
QUALITY_METRICS = _set("psnr ssim vmaf lpips niqe brisque")
METRICS = QUALITY_METRICS | _set("si ti size frames")
GENRES = _set("genre category class type")
SETTINGS = CONDITIONS | SOURCES | METRICS  # never a viewer's score
# What a form asks of the person who fills it in.
PERSONAL = _set("timestamp email mail age gender sex")
# What tells apart two showings of one clip.
REPEATS = _set("session round repetition repeat rep run time timestamp date")
# What is noted about a vote, and is no part of the thing that was scored.
NOTES = PERSONAL.union(REPEATS) | _set(
    "unnamed index idx id no nr row trial order position batch playlist duration ms seconds rt "
    "comment note notes"
)
# Words that may stand beside those, as in `response time` or `mean score`.
QUALIFIERS = RATERS | _set(
    "of s number response reaction start end score vote rating opinion standard dev phase block up"
)
# For each kind of list, the words under which a yes lists a row, and those under which a no does.
LISTING = {
    "exclude": (
        _set("exclude excluded drop dropped remove removed reject rejected skip discard bad"),
        _set("keep include included use usable ok"),
    ),
    "test_list": (_set("test testing testset holdout"), _set("train training")),
}
SCORES = MEANS | _set("dmos score scores rating")
SOURCE_HEADER = SOURCES | _set("id no nr num number name file img image video")
# What marks a vote or comparison as one to leave out or to count, as a header or in a cell.
UNCOUNTED = _set(
    "training train practice warm warmup dummy stabilizing stabilising rejected reject excluded "
    "exclude discarded invalid outlier failed gold trap trapping"
)
COUNTED = _set("approved accepted passed valid")
# Among labels, only such headers mark rows: a genre may be `practice`, and the rest mean a split.
LABEL_MARKS = (UNCOUNTED | COUNTED | _set("status state phase")) - _set("train training valid gold")
FILLERS = _set("is in to for set")


def headers_of(field: str, fields: Mapping[str, Words] = CLIP_FIELDS) -> list[str]:
    """All the headers of one field, the likeliest first."""
    words = fields[field]
    return [field.replace("_", ""), *words.usual.split(), *words.rare.split()]


def is_note(header: str) -> bool:
    """Whether a header is known as that of a note or a statistic beside votes."""
    words = words_of(header) - QUALIFIERS
    return header.casefold() in STATISTICS or (bool(words) and words <= NOTES | STATISTICS)


def words_of(header: str) -> set[str]:
    """The words in a header, in lower case: `meanScore_2` has `mean` and `score`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header)
    return set(re.findall(r"[^\W\d_]+", spaced.casefold()))


# Nor are these features: what labels say about a clip, and numbers of rows.
LABEL_FIELDS = ("mos", "mos_std_dev", "n_ratings", "ci", "src_sha256", "reference", *SPLIT_FIELDS)
NOT_FEATURES = _set("x row index id assetid unnamed0 indexlevel0").union(
    SUMMARIES,
    *map(headers_of, LABEL_FIELDS),
    *(headers_of(key, FEATURE_FIELDS) for key in FEATURE_FIELDS),
)
