import json

import pytest

from mos_pipeline_tests.project import ONE_TO_FIVE, PERCENT, clips


def scores(*values, prefix="clip"):
    return [{"src": f"{prefix}{n}", "mos": value} for n, value in enumerate(values)]


@pytest.mark.parametrize(
    ("name", "row", "unified", "label"),
    [
        ("konvid-1k", {"mos": 3}, 50, "1-5-acr"),
        ("YouTube-UGC", {"mos": "3.5"}, 62.5, "1-5-acr"),
        ("lsvq", {"mos": 4.5}, 87.5, "1-5-acr"),
        ("lsvq", {"mos": 76.5}, 76.5, "0-100-acr"),
        ("waterloo-ivc-4k", {"mos": 20}, 20, "0-100-dcr"),
        ("netflix-public", {"mos": 90}, 90, "vmaf"),
        ("netflix-public", {"dmos": 90}, 87.5, "20-100-dmos"),
        ("netflix-public", {"dmos": 110}, 112.5, "20-100-dmos"),
        ("netflix-public", {"dmos": 18}, -2.5, "20-100-dmos"),
        ("live-vqc", {"MOS": 61}, 61, "0-100-acr"),
        ("mixed", {"mos": 2, "corpus": "x", "corpus_source": " KonViD-1k "}, 25, "1-5-acr"),
    ],
)
def test_a_built_in_corpus_needs_only_a_path(project, name, row, unified, label):
    [kept] = project.corpus("a.jsonl", [{"src": "a", **row}], name).run().rows
    assert (kept["mos"], kept["mos_native_scale"]) == (unified, label)


def test_a_score_within_the_slack_is_kept_unclipped_and_one_past_it_dropped(project):
    project.corpus("a.jsonl", scores(0.95, 5.05, 5.06, 0.9)).run()
    assert project.column("mos") == pytest.approx([-1.25, 101.25])
    assert project.drops == [(3, "dropped_bad_scale"), (4, "dropped_bad_scale")]


def test_an_own_scale_gives_its_name_and_direction_to_every_row(project):
    rows = [{"src": "a", "mos": 20, "mos_std_dev": 5, "corpus": "lsvq"}, {"src": "b", "mos": 102}]
    scale = PERCENT | {"higher_is_better": False, "slack": 3}
    first, second = project.corpus("a.jsonl", rows, "Lab", scale=scale).run().rows
    assert (first["mos"], first["mos_std_dev_unified"], second["mos"]) == (80, 5, -2)
    assert (first["corpus"], first["corpus_source"], second["corpus"]) == ("lsvq", "Lab", "Lab")


def test_lsvq_is_decided_once_for_the_entry_and_not_by_its_first_file(project):
    paths = [
        project.write("a.jsonl", scores(4.7)),
        project.write("b.jsonl", scores(60, 70, prefix="b")),
    ]
    project.manifest(corpora={"lsvq": {"path": paths}}).run()
    assert project.column("mos") == [4.7, 60, 70]
    assert "0-100" in project.outcome("shard_lsvq").facts["scale_decision"]


def test_files_that_disagree_on_the_scale_are_refused(project):
    project.write("a.jsonl", scores(2, 3, 4))
    project.write("b.jsonl", scores(50, 60, 70, 80, prefix="b"))
    assert "different scales" in project.manifest(corpora={"lsvq": {"path": "*.jsonl"}}).refusal()


def test_small_scores_on_a_wide_scale_need_the_scale_stated(project):
    assert "scale: {min: 1, max: 5}" in project.corpus("a.jsonl", clips(20), "live-vqc").refusal()
    assert len(project.corpus("a.jsonl", clips(19), "live-vqc").run().rows) == 19
    sure = PERCENT | {"confirmed": True}
    assert len(project.corpus("a.jsonl", clips(20), "live-vqc", scale=sure).run().rows) == 20


def test_the_wrong_scale_is_refused_with_the_range_and_the_remedy(project):
    message = project.corpus("a.jsonl", scores(17.7, 91.4), "lsvq", scale=ONE_TO_FIVE).refusal()
    assert "2 of 2 scores in a.jsonl lie outside 1-5 (17.7 to 91.4)" in message
    assert "scale: {min: 0, max: 100}" in message


def test_an_unknown_corpus_is_dropped_and_refused_if_it_is_all_there_is(project):
    project.corpus("a.jsonl", clips(1) + clips(1, "x", corpus="other")).run()
    assert project.drops == [(2, "dropped_unknown_corpus")]
    assert "set its scale" in project.corpus("a.jsonl", clips(2), "lab").refusal()


@pytest.mark.parametrize("score", [None, float("nan"), float("inf"), True, "", "good", [3]])
def test_a_score_that_is_no_finite_number_is_malformed(project, score):
    assert project.corpus("a.jsonl", scores(3, score)).run().drops == [(2, "dropped_malformed")]


@pytest.mark.parametrize(("good", "bad", "limit"), [(5, 10, 0.2), (44, 11, 0.2), (5, 11, 0.9)])
def test_losses_within_either_limit_are_accepted(project, good, bad, limit):
    project.corpus("a.jsonl", scores(*[3] * good, *[None] * bad), max_dropped=limit).run()
    assert project.summary["dropped_malformed"] == bad


def test_a_loss_past_both_limits_is_refused(project):
    message = project.corpus("a.jsonl", scores(*[3] * 43, *[None] * 11)).refusal()
    assert "11 of 54 rows" in message
    assert "a.jsonl, line 44" in message


def test_optional_fields_are_typed_or_null_and_their_rows_stay(project):
    fields = [
        {"framerate": "30000/1001", "n_ratings": "50.0", "mos_std_dev": "N/A", "pix_fmt": ""},
        {"n_ratings": 0, "mos_std_dev": float("nan"), "width": 1.5},
        {"mos_std_dev": -1, "ingested_at_utc": "2026-05-09T12:00:00+00:00"},
    ]
    project.corpus(
        "a.jsonl", [row | more for row, more in zip(clips(3), fields, strict=True)]
    ).run()
    assert project.column("framerate") == [30000 / 1001, None, None]
    assert project.column("n_ratings") == [50, None, None]
    assert project.column("ingested_at_utc") == [None, None, "2026-05-09T12:00:00+00:00"]
    assert {
        *project.column("mos_std_dev"),
        *project.column("pix_fmt"),
        *project.column("width"),
    } == {None}
    assert "2 rows have an unusable mos_std_dev" in project.warnings
    lines = (project.out / "unified_corpus.jsonl").read_text().splitlines()
    assert list(map(json.loads, lines)) == project.rows


@pytest.mark.parametrize(
    ("file", "header"), [("DMOS.csv", "score"), ("a.csv", "Difference score"), ("a.csv", "diffMOS")]
)
def test_a_dmos_under_another_header_needs_its_direction(lab, file, header):
    lab.entry(f"clip,{header}\na,2", file=file, columns={"mos": header})
    assert lab.follow("scale").mos == {"a": 75}


def test_a_mos_needs_no_direction_whatever_its_file_is_called(lab):
    assert lab.entry("clip,mos\na,2", file="mos_and_dmos.csv").read().mos == {"a": 25}
