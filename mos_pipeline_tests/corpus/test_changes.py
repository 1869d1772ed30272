from mos_pipeline_tests.project import clips


def test_a_rebuild_lists_what_was_added_removed_and_rescored(project):
    rows = clips(200)
    assert project.corpus("a.jsonl", rows, "lsvq").run().table("changes/lsvq") == []
    project.corpus(
        "a.jsonl", [rows[1] | {"mos": 1.2}, *rows[:1:-1], *clips(1, "new")], "lsvq"
    ).run()
    changes = [(row["src"], row["change"]) for row in project.table("changes/lsvq")]
    assert changes == [("clip0", "removed"), ("clip1", "rescored"), ("new0", "added")]
    assert project.outcome("shard_lsvq").counters["clips_rescored"] == 1
    assert not project.warnings


def test_shrinking_and_shifting_are_warned_of(project):
    project.corpus("a.jsonl", clips(80)).run()
    project.corpus("a.jsonl", [row | {"mos": 5.9 - row["mos"]} for row in clips(40)]).run()
    assert "shrank from 80 to 40" in project.warnings
    assert "Scores shifted" in project.warnings


def test_added_rows_that_move_the_mean_are_not_said_to_move_any_clip(project):
    project.corpus("a.jsonl", clips(10, mos=2)).build("unified_corpus")
    project.corpus("a.jsonl", clips(10, mos=2) + clips(10, "new", mos=4)).build("unified_corpus")
    assert project.warnings.endswith("the corpus's mean went from 25.0 to 50.0.")


def test_a_second_row_for_a_clip_rescores_it_only_if_that_row_stays(project):
    rows = [{"src": name, "mos": 4, "mos_std_dev": 0.5} for name in "ab"]
    project.corpus("a.jsonl", rows).run()
    again = [rows[0] | {"mos": 2}, rows[1] | {"mos": 5, "mos_std_dev": 0.2}]
    project.corpus("a.jsonl", rows + again).run()
    assert project.column("mos") == [75, 100]
    [change] = project.table("changes/konvid-150k")
    assert [*change.values()] == ["b", "rescored", 75, 100]
