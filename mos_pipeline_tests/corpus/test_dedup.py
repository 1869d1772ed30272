import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mos_pipeline.corpus import writing
from mos_pipeline.ingest.schema import AUDIT
from mos_pipeline_tests.project import Project, clips, sha


def rated(src, mos, spread, clip="same"):
    return {"src": src, "mos": mos, "mos_std_dev": spread, "src_sha256": sha(clip)}


@pytest.mark.parametrize(
    ("narrow", "wide", "winner", "rule"),
    [
        (0.6, 12, "wide", "smaller spread"),
        (0.4, 12, "narrow", "smaller spread"),
        (0, 30, "wide", "known spread"),
        (None, 30, "wide", "known spread"),
        (-1, 30, "wide", "known spread"),
        (0.56, 14, "narrow", "first seen"),
        (None, 0, "narrow", "first seen"),
    ],
)
def test_the_smallest_positive_spread_on_the_unified_axis_wins(project, narrow, wide, winner, rule):
    shards = {"konvid-1k": [rated("narrow", 3, narrow)], "live-vqc": [rated("wide", 70, wide)]}
    project.shards(shards).run()
    [loser] = project.table("dedup_report")
    assert project.column("src") == [winner] == [loser["winner_src"]]
    assert (loser["rule"], project.summary["cross_corpus_dedups"]) == (rule, 1)


def test_a_hash_matches_in_any_case_and_padding(project):
    rows = [rated("a", 3, 1), rated("b", 3, 1) | {"src_sha256": f" {sha('same').upper()} "}]
    assert project.corpus("a.jsonl", rows).run().summary["same_corpus_dedups"] == 1


@pytest.mark.parametrize(
    "placeholder", [None, "", "unknown", "0" * 64, sha(""), "abcdef", "g" * 64]
)
def test_a_placeholder_hash_joins_no_clips(project, placeholder):
    project.corpus("a.jsonl", clips(3, src_sha256=placeholder)).run()
    assert project.column("src_sha256") == [None] * 3
    assert bool(project.warnings) == bool(placeholder)


def test_without_a_hash_corpus_and_whole_name_identify_a_clip(project):
    rows = [{"src": name, "mos": 3} for name in ("one/a", "two/a", "one/a")]
    project.shards({"lsvq": rows, "konvid-1k": rows[:1]}).run()
    assert project.column("src") == ["one/a", "two/a", "one/a"]
    assert project.summary["corpora"]["lsvq"]["same_corpus_dedups"] == 1


ROWS = st.lists(
    st.tuples(
        st.sampled_from(["konvid-1k", "live-vqc", "stranger"]),
        st.none() | st.floats(0, 6),
        st.none() | st.sampled_from([0, 0.2, 0.4, 5, 10]),
        st.integers(0, 3),
    ),
    max_size=10,
)
SLOPES = {"konvid-1k": 25, "live-vqc": 1}


def unify(rows):
    with tempfile.TemporaryDirectory() as folder:
        halves = {
            "lsvq": clips(1, "left") + rows[::2],
            "youtube-ugc": clips(1, "right") + rows[1::2],
        }
        project = Project(Path(folder)).shards(halves).build("unified_corpus")
        return project.summary, [row for row in project.rows if row["src_sha256"]], project.drops


def records(drawn):
    return [
        rated(f"row{n}", mos, spread, clip) | {"corpus": corpus}
        for n, (corpus, mos, spread, clip) in enumerate(drawn)
    ]


@settings(max_examples=10)
@given(ROWS)
def test_every_row_is_accounted_for_and_comes_out_as_it_went_in(drawn):
    rows = records(drawn)
    summary, kept, drops = unify(rows)
    assert summary["rows_in"] == len(rows) + 2
    for audit in (summary, *summary["corpora"].values()):
        assert audit["rows_in"] == sum(audit[name] for name in AUDIT[1:])
    assert len(drops) == sum(summary[name] for name in AUDIT if name.startswith("dropped"))
    given_scores = {row["src"]: row["mos"] for row in rows}
    assert len({row["src_sha256"] for row in kept}) == len(kept) == summary["rows_out"] - 2
    for row in kept:
        assert row["mos_native"] == given_scores[row["src"]]
        worst = 1 if row["corpus"] == "konvid-1k" else 0
        assert row["mos"] / SLOPES[row["corpus"]] + worst == pytest.approx(row["mos_native"])


@settings(max_examples=10)
@given(ROWS, st.randoms(use_true_random=False))
def test_order_changes_the_winner_only_in_ties(drawn, random):
    def spreads(rows):
        return {row["src_sha256"]: row["mos_std_dev_unified"] or None for row in unify(rows)[1]}

    rows = records(drawn)
    assert spreads(rows) == spreads(random.sample(rows, len(rows)))


def test_a_winner_takes_the_losers_facts_about_the_file_but_not_about_its_score(project):
    facts = {"content": "park", "vmaf": 88, "width": 1920}
    loser = rated("a", 4, 0.9) | facts | {"n_ratings": 30, "height": 1080}
    winner = rated("x", 3, 0.5) | {"height": 720}
    project.shards({"konvid-1k": [loser, *clips(1)], "konvid-150k": [winner]}).run()
    other, row = project.rows
    assert {name: row[name] for name in ("src", *facts)} == {"src": "x", **facts}
    assert (row["mos"], row["mos_std_dev"], row["n_ratings"], row["height"]) == (50, 0.5, None, 720)
    assert other["content"] is None


def test_a_fact_comes_from_the_first_loser_that_has_it(project):
    losers = [rated(f"l{n}", 3, 1) | {"vmaf": vmaf} for n, vmaf in enumerate([None, 80, 90, 70])]
    project.corpus("a.jsonl", [*losers, rated("winner", 3, 0.5)]).build("unified_corpus")
    assert project.column("vmaf") == [80]


def test_an_excluded_clips_hash_is_excluded_in_every_entry(project):
    one = {
        "path": project.write("a.jsonl", [rated("a", 4, 1), *clips(1)]),
        "exclude": project.write("x.txt", "a"),
    }
    two = {"path": project.write("b.jsonl", [*clips(1, "other"), rated("twin", 3, 1)])}
    project.manifest(corpora={"konvid-1k": one, "konvid-150k": two}, splits={}).run()
    assert project.column("src") == ["clip0", "other0"]
    assert [row["src"] for row in project.table("training_set")] == ["clip0", "other0"]
    assert project.drops == [(1, "dropped_excluded"), (2, "dropped_excluded")]
    assert project.summary["corpora"]["konvid-150k"]["dropped_excluded"] == 1


@pytest.mark.parametrize("piece", [1, 7, 1000])
def test_both_formats_and_the_decisions_are_right_however_pieces_are_cut_or_reused(
    project, monkeypatch, piece
):
    monkeypatch.setattr(writing, "_PIECE_ROWS", piece)
    names = ("konvid-1k", "konvid-150k", "youtube-ugc")
    shards = {name: [rated(f"{name}{n}", 3, 1, (name, n)) for n in range(5)] for name in names}
    project.shards(shards).run()
    shards[names[2]].append(rated("better", 4, 0.5, (names[0], 1)))
    project.shards(shards).run()
    lines = (project.out / "unified_corpus.jsonl").read_text().splitlines()
    assert list(map(json.loads, lines)) == project.rows
    assert len(lines) == 15
    [lost] = project.table("dedup_report")
    assert (lost["src"], lost["line"], lost["winner_src"], lost["winner_line"]) == (
        "konvid-1k1",
        2,
        "better",
        6,
    )
    assert [audit["rows_out"] for audit in project.summary["corpora"].values()] == [4, 5, 6]
