import hashlib

import pandas as pd
import pytest

from mos_pipeline.base.errors import Refusal
from mos_pipeline.dataset.training_set import refuse_leaks
from mos_pipeline_tests.project import clips, sha

SPLITS = {"val": 0.2, "test": 0.2}


def row(src, **fields):
    return {"src": src, "mos": 3, **fields}


def trained(project, shards, key, **settings):
    project.shards(shards, splits=SPLITS | settings).build("training_set")
    return {clip["src"]: clip[key] for clip in project.table("training_set")}


def test_sources_join_by_content_by_ids_in_names_and_through_dedup(project):
    shards = {
        "konvid-1k": [
            row("111"),
            row("222"),
            row("k", content="Big-Buck Bunny"),
            row("n1", content=7),
        ],
        "konvid-150k": [row("orig_111_540_5s.mp4"), row("n2", content=7), row("n3", content="7.0")],
        "lsvq": [
            row("ia-batch1/Flickr-222"),
            row("ia-batch2/Parade"),
            row("ia-batch24/Parade", src_sha256=sha(1)),
            row("yfcc-batch1/111"),
        ],
        "youtube-ugc": [
            row("loser", src_sha256=sha(1), content="fair"),
            row("sibling", content="Fair"),
        ],
        "netflix-public": [row("BigBuckBunny_20_288_375.yuv")],
        "waterloo-ivc-4k": [row("HEVC_1_540p_1"), row("VP9_1_540p_2"), row("VP9_11_540p_2")],
    }
    groups = {}
    for src, source in trained(project, shards, "source_id").items():
        groups.setdefault(source, []).append(src)
    assert [group for group in groups.values() if len(group) > 1] == [
        ["111", "orig_111_540_5s.mp4"],
        ["222", "ia-batch1/Flickr-222"],
        ["k", "BigBuckBunny_20_288_375.yuv"],
        ["n2", "n3"],
        ["ia-batch2/Parade", "ia-batch24/Parade", "sibling"],
        ["HEVC_1_540p_1", "VP9_1_540p_2"],
    ]


def test_splits_have_their_shares_and_other_rows_move_no_clip(project):
    rows = [row(f"c{n}", content=f"scene{n // 2}") for n in range(4000)]
    before = trained(project, {"lsvq": rows}, "split")
    shares = pd.Series(before).value_counts(normalize=True).to_dict()
    assert shares == pytest.approx({"train": 0.6, **SPLITS}, abs=0.03)
    after = trained(project, {"konvid-1k": clips(50, "new"), "lsvq": rows[:999:-1]}, "split")
    assert all(after[clip["src"]] == before[clip["src"]] for clip in rows[1000:])


def scenes(count, prefix="c", content="scene{}", **fields):
    return [row(f"{prefix}{n}", content=content.format(n), **fields) for n in range(count)]


@pytest.mark.parametrize(("seed", "salt"), [(None, ""), (0, "0:"), (7, "7:")])
def test_the_draw_is_the_md5_of_the_seed_and_the_source_id(project, seed, salt):
    def expected(n):
        digest = hashlib.md5(f"{salt}content:scene{n}yuv".encode()).digest()
        draw = int.from_bytes(digest[:8], "little") / 2**64
        return "val" if draw < 0.2 else "test" if draw >= 0.8 else "train"

    splits = trained(project, {"lsvq": scenes(40, content="Scene_{}.yuv")}, "split", seed=seed)
    assert list(splits.values()) == [expected(n) for n in range(40)]


@pytest.mark.parametrize("seed", [None, 7])
def test_a_later_corpus_follows_the_sources_that_it_joins(project, seed):
    first = {"lsvq": scenes(40, content="scene{}.yuv") + clips(40, "own")}
    before = trained(project, first, "split", seed=seed)
    later = scenes(40, "d") + scenes(40, "own", content="a{}")
    project.shards(first | {"konvid-1k": later}, splits=SPLITS | {"seed": seed}).build(
        "training_set"
    )
    assert [clip["split"] for clip in project.table("training_set")] == [*before.values()] * 2


@pytest.mark.parametrize("seed", [None, 7])
def test_a_later_duplicate_moves_no_clip(project, seed):
    first = [clip | {"src_sha256": sha(clip["src"])} for clip in scenes(40)]
    before = trained(project, {"lsvq": first}, "split", seed=seed)
    twins = [clip | {"content": "a" + clip["content"]} for clip in first]
    assert trained(project, {"lsvq": first, "konvid-1k": twins}, "split", seed=seed) == before
    assert project.outcome("source_splits").counters["rows_held"] == 0


@pytest.mark.parametrize("share", [0.001, 0.499])
@pytest.mark.parametrize("seed", [None, 1])
def test_three_sources_fill_three_splits(project, share, seed):
    splits = trained(project, {"lsvq": scenes(3)}, "split", val=share, test=share, seed=seed)
    assert sorted(splits.values()) == ["test", "train", "val"]


def test_one_source_moves_to_fill_a_split_and_a_later_corpus_leaves_it_there(project):
    before = trained(project, {"lsvq": scenes(30)}, "split", val=0)
    after = trained(project, {"lsvq": scenes(30)}, "split", val=1e-9)
    assert [(before[src], after[src]) for src in before if before[src] != after[src]] == [
        ("train", "val")
    ]
    more = trained(project, {"lsvq": scenes(30), "konvid-1k": clips(300)}, "split", val=1e-9)
    assert after.items() <= more.items()


def test_no_stated_training_clip_is_taken_to_fill_test(project):
    splits = trained(project, {"lsvq": scenes(9, split="train")}, "split")
    assert set(splits.values()) == {"train", "val"}
    assert "lsvq has no clip in test" in project.warnings


def test_official_test_clips_take_their_sources_along_and_nothing_else_is_test(project):
    rows = [row(f"c{n}", content=f"scene{n // 2}") for n in range(200)]
    entry = {"path": project.write("a.jsonl", rows), "test_list": project.write("t.txt", "c0\nc2")}
    project.manifest(corpora={"lsvq": entry}, splits=SPLITS).build("training_set")
    table = project.table("training_set")
    assert [clip["src"] for clip in table if clip["official_test"]] == ["c0", "c2"]
    assert [clip["src"] for clip in table if clip["split"] == "test"] == ["c0", "c1", "c2", "c3"]
    assert project.outcome("training_set").counters["rows_moved_to_test"] == 2
    assert {clip["split"] for clip in table[4:]} == {"train", "val"}


def test_a_split_column_is_honoured_also_on_a_row_that_loses_dedup(project):
    stated = {f"c{n}": ["train", "val", "test"][n % 3] for n in range(60)}
    rows = [row(src, split=split.title(), src_sha256=sha(src)) for src, split in stated.items()]
    splits = trained(
        project, {"konvid-1k": [row("twin", src_sha256=sha("c2"))], "lsvq": rows}, "split"
    )
    assert splits == {"twin": stated.pop("c2"), **stated}


def test_a_test_list_that_matches_nothing_is_refused(project):
    assert (
        "match no clip"
        in project.corpus("a.jsonl", clips(3), test_list=project.write("t.txt", "x")).refusal()
    )


def test_too_few_sources_and_no_source_information_are_warned_of(project):
    trained(project, {"lsvq": clips(5, content="one"), "youtube-ugc": clips(99, "other")}, "split")
    assert "lsvq has no clip in" in project.warnings
    assert "youtube-ugc has no source information" in project.warnings


def test_an_entry_that_says_it_shares_no_source_is_not_warned_of_them(project):
    entry = {"path": project.write("a.jsonl", clips(99)), "scale": {"min": 1, "max": 5}}
    for said, is_warned in (({}, True), ({"content_in_name": False}, False)):
        project.manifest(corpora={"mine": entry | said}, splits={}).run()
        assert ("has no source information" in project.warnings) == is_warned


def test_the_check_finds_a_leak(project):
    project.write("t.parquet", pd.DataFrame({"source_id": ["s", "s"], "split": ["train", "test"]}))
    with pytest.raises(Refusal, match="more than one split: s"):
        refuse_leaks(project.data / "t.parquet", project.root)


def test_a_draw_that_leaves_train_far_below_its_share_is_told(project):
    rows = [{"src": f"c{n}", "mos": 3, "content": f"scene{n}"} for n in range(6)]
    told = set()
    for seed in range(12):
        splits = {"val": 0.2, "test": 0.1, "seed": seed}
        project.shards({"konvid-1k": rows}, splits=splits).build("source_splits")
        is_short = project.outcome("source_splits").counters["rows_train"] <= 2
        told.add((is_short, "far below its share" in project.warnings))
    assert told == {(True, True), (False, False)}
