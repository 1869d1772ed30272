"""The closed rule: each offered remedy works, and no other column changes a result in silence."""

import random

import numpy as np
import pandas as pd
import pytest

from mos_pipeline.base.errors import Refusal
from mos_pipeline_tests.ingest.conftest import offers
from mos_pipeline_tests.project import clips


def figures(lab):
    """The number of clips, the raters of the first, and the mean score."""
    scores = list(lab.by_name("mos_native").values())
    return len(scores), next(iter(lab.by_name("n_ratings").values())), round(np.mean(scores), 4)


@pytest.mark.parametrize(
    ("case", "right", "clip_counts"),
    [
        ("voters-with-blank-headers", (24, 8, 2.9635), {24}),
        ("experiment-number-as-rater", (24, 8, 2.9635), {24}),
        ("setting-as-rater", (8, 3, 3.375), {8}),
        ("votes-row-per-rater", (3, 5, 3.1333), {3, 5}),
        ("votes-src-is-a-group", (120, 6, 2.6639), {120}),
        ("votes-beside-crf", (3, 3, 56.6667), {3}),
        ("votes-in-two-settings", (3, 2, 3.0), {3}),
        ("rater-called-x", (2, 5, 3.4), {2}),
        ("rater-count-missed", (12, 4, 3.0), {12}),
    ],
)
def test_every_offer_reads_and_pools_no_clips_and_one_is_right(lab, case, right, clip_counts):
    results = [figures(lab.read(**lines)) for lines in offers(lab.case(case).refusal())]
    assert right in results
    assert {count for count, _, _ in results} == clip_counts


@pytest.mark.parametrize(
    ("case", "right"),
    [
        ("rater-named-like-a-summary", (8, 4, 4.0)),
        ("votes-src-beside-file-name", (16, 6, 2.9375)),
        ("scores-without-names", (12, None, 2.9575)),
    ],
)
def test_a_case_needs_no_further_line(lab, case, right):
    assert figures(lab.case(case).read()) == right


def test_an_offer_settles_the_doubts_that_follow_it_too(lab):
    message = lab.entry("name,quality,when\na,3,1e9\nb,4,x", scale=None).refusal()
    assert offers(message)[0] == {"columns": {"mos": "quality"}, "scale": {"min": 1, "max": 5}}


def test_a_remedy_that_leads_nowhere_is_not_offered(lab):
    message = lab.entry("a,b,note,verdict\nx,y,dark,x\ny,z,,z", kind="pairs").refusal()
    assert offers(message) == [{"columns": {"winner": "verdict"}}]


def test_no_remedy_ignores_a_column_that_tells_clips_apart(lab):
    lab.entry("clip,rung,r1,r2\na,1,1,2\na,2,3,4\nb,1,2,2\nb,2,5,5", kind="votes")
    first = offers(lab.refusal())[0]
    assert lab.read(**first).mos == {"a_1": 12.5, "a_2": 62.5, "b_1": 25, "b_2": 100}


def test_a_sheets_own_mean_checks_the_raters(lab):
    lab.entry("clip,r1,r2,r3,MOS\na,1,2,5,1.5\nb,4,4,1,4\nc,2,3,5,2.5", kind="votes")
    assert "'MOS' is not the mean" in lab.refusal()
    assert lab.follow("columns").mos == {"a": 12.5, "b": 75, "c": 37.5}
    assert set(lab.follow("ignore").by_name("n_ratings").values()) == {3}


def test_a_row_that_may_be_a_summary_or_a_rater_called_max_is_refused(lab):
    text = "Name,a.mp4,b.mp4\nAnna,5,2\nBob,3,4\nMax,5,4"
    assert "a rater or a summary" in lab.entry(text, kind="votes").refusal()


def test_a_mark_that_first_appears_late_is_doubted_as_in_a_short_file(lab):
    rows = clips(11_000) + clips(1000, "late", status="rejected")
    assert len(lab.entry(rows, file="a.jsonl").follow("only").by_name("mos")) == 11_000


def test_a_value_under_only_must_be_in_its_own_column(lab):
    assert "no row has '1' under 'screen_ok'" in lab.case("only-value-of-another-column").refusal()


def test_a_list_is_in_the_entrys_encoding_or_in_unicode(lab):
    assert len(lab.case("list-in-the-entrys-encoding").read().by_name("mos")) == 1
    listed = lab.project.data / "x.txt"
    listed.write_bytes(listed.read_bytes().decode("shift_jis").encode())
    assert len(lab.read().by_name("mos")) == 1


def test_wins_may_have_any_headers(lab):
    table = lab.case("pair-counts-under-other-headers").read().details
    assert (len(table), table["wins"].sum(), table["wins"]["pier_new.png"]) == (12, 120, 17)


@pytest.mark.parametrize(
    ("case", "sources"), [("source-only-in-the-name", 10), ("src-column-is-the-source", 6)]
)
def test_sources_that_no_setting_gives_are_a_doubt_that_each_offer_settles(lab, case, sources):
    found = []
    for lines in lab.case(case).read().source_offers:
        assert lab.read(**lines).source_offers is None
        found.append(len(set(lab.by_name("content").values()) - {None}))
    assert (found[0], found[-1]) == (sources, 0)


@pytest.mark.parametrize(
    ("names", "contents"),
    [
        ("P01_q1 P01_q2 P02_q1", {"P01", "P02"}),
        ("old_town_500k old_town_900k sea_500k sea_900k", {"old_town", "sea"}),
        ("park/low.mp4 park/high.mp4 sea/low.mp4 sea/high.mp4", {"park", "sea"}),
        ("src1hrc1.avi src1hrc2.avi src2hrc1.avi src2hrc2.avi", {"src1", "src2"}),
        ("01_low_park 02_high_park 03_low_sea 04_high_sea", {"low", "high"}),
        ("a7_park_5k f3_park_9k c1_sea_5k e2_sea_9k", {"park", "sea"}),
        ("lab_x_park_5k lab_x_park_9k lab_x_sea_5k lab_x_sea_9k", {"park", "sea"}),
        ("dog_hd_01 dog_hd_02 dog_sd_03 cat_hd_04 cat_sd_05 cat_sd_06", None),
        ("clip1 clip2 clip3", None),
        ("clip_number_1 clip_number_2 clip_number_3", None),
        ("123_original_8s.mp4 456_original_8s.mp4 789_original_8s.mp4", None),
    ],
)
def test_only_endings_that_recur_under_several_beginnings_hold_a_source(lab, names, contents):
    offered = lab.entry("clip,mos\n" + ",3\n".join([*names.split(), ""])).read().source_offers
    assert bool(offered) == bool(contents)
    if contents:
        assert set(lab.read(**offered[0]).by_name("content").values()) == contents


def test_a_source_column_that_another_file_lacks_is_not_offered(lab):
    lab.write("b.csv", "clip,mos\nd,3")
    lab.entry("clip,source,mos\nparkA,park,3\nparkB,park,3\nseaC,sea,3", path="?.csv")
    assert lab.read().source_offers == [{"ignore": ["source"]}]


def test_a_pattern_for_the_content_serves_votes_too_and_must_match(lab):
    lab.entry("clip,r1,r2\nP1_a,1,2\nP2_a,3,4", kind="votes", content_in_name=r"^(P\d)_")
    assert lab.read().by_name("content") == {"P1_a": "P1", "P2_a": "P2"}
    lab.settings["content_in_name"] = r"^(Q\d)_"
    assert "no content for most names" in lab.refusal()


def correct_table(layout, rng):
    names = [f"clip{n}.mp4" for n in range(rng.randint(6, 12))]
    if layout == "labels":
        return pd.DataFrame({"clip": names, "mos": [rng.randint(10, 50) / 10 for _ in names]})
    if layout == "wide":
        votes = {f"r{n}": [rng.randint(1, 5) for _ in names] for n in range(1, 5)}
        return pd.DataFrame({"clip": names, **votes})
    if layout == "long":
        rows = [(name, f"s{n}", rng.randint(1, 5)) for name in names for n in range(3)]
        return pd.DataFrame(rows, columns=["clip", "subject", "vote"])
    pairs = zip(names, names[1:] + names[:1], strict=True)
    rows = [(a, b, winner, rng.randint(1, 9)) for a, b in pairs for winner in (a, b)]
    return pd.DataFrame(rows, columns=["a", "b", "winner", "count"])


# Any header but those that name a field which the table lacks, such as `content`.
HEADERS = [
    *("", "x", "Experiment", "anna", "Max", "N", "SD", "mean", "id", "age", "trial", "session"),
    *("crf", "psnr", "q1", "7", "notes", "status", "width", "src", "name", "file", "image"),
    *("score", "MOS", "rating", "user", "choice", "weight", "Unnamed: 0", "x.mp4", "source"),
]


def changed(table, rng):
    """The table with a further column, or with one header blanked or renamed."""
    table, header, size = table.copy(), rng.choice(HEADERS), len(table)
    if rng.random() < 0.4:
        table.columns = [
            header if at == 0 else name
            for at, name in zip(
                rng.sample(range(table.shape[1]), table.shape[1]), table.columns, strict=True
            )
        ]
        return table
    cell = rng.choice(
        [
            lambda _: rng.randint(1, 5),
            lambda _: round(rng.uniform(1, 5), 2),
            lambda _: rng.randint(100, 9000),
            lambda _: rng.choice(["tv", "phone", "lab"]),
            lambda _: rng.choice([0, 1, ""]),
            lambda row: row + 1,
            lambda row: f"note{row}",
            lambda _: 3,
        ]
    )
    table.insert(rng.randint(0, table.shape[1]), header, [*map(cell, range(size))], True)
    return table


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("votes", "score,r1,r2\na,1,2\nb,3,4"),
        ("votes", "clip,r1,r2,user\na,1,2,3\nb,3,4,1\nc,2,2,5"),
        ("votes", "r9,r1,r2,r3,r4,r5\na,1,2,3,3,3\nb,3,4,1,2,2"),
        ("votes", "rater,a.mp4,order,c.mp4\nr1,2,1,5\nr2,3,1,2\nr3,3,4,2\nr4,1,4,4"),
        ("votes", "rater,a.mp4,vmaf,c.mp4\nr1,2,1,5\nr2,3,1,2\nr3,3,4,2\nr4,1,4,4"),
        ("pairs", "a,b,winner,user\nx,y,x,7\nx,y,y,2"),
        ("pairs", "a,b,winner,a_won\nx,y,x,7\nx,y,y,2"),
    ],
)
def test_a_known_header_over_another_columns_cells_is_refused(lab, kind, text):
    assert "a.csv" in lab.entry(text, kind=kind).refusal()


@pytest.mark.parametrize("layout", ["labels", "wide", "long", "pairs"])
def test_another_column_or_header_gives_the_same_result_or_a_refusal(lab, layout, monkeypatch):
    monkeypatch.setattr("mos_pipeline.ingest.doubts.MOST_TRIALS", 0)  # refusing is enough here
    kind, rng = {"labels": "mos", "pairs": "pairs"}.get(layout, "votes"), random.Random(layout)

    def result(table):
        lab.entry(table.to_csv(index=False), kind=kind).read()
        return lab.details["wins"].to_dict() if kind == "pairs" else lab.by_name("mos")

    table, outcomes = correct_table(layout, rng), set()
    right = result(table)
    for _ in range(60):
        other = changed(table, rng)
        try:
            assert result(other) == right, other.to_csv(index=False)
            outcomes.add("same")
        except Refusal:
            outcomes.add("refused")
    assert outcomes == {"same", "refused"}
