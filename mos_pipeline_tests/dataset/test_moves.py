"""Splits hold from one build to the next, and every move is counted."""

import random
import shutil

import pyarrow.parquet as pq
import pytest
import xxhash

from mos_pipeline.store import names
from mos_pipeline.store.receipts import Receipt
from mos_pipeline_tests.dataset.test_sources import CASES
from mos_pipeline_tests.dataset.test_splits import SPLITS, row, scenes, trained
from mos_pipeline_tests.project import Project, sha

MOVES = "changes/splits/moves"


def splits_of(project):
    return {clip["src"]: clip["split"] for clip in project.table("training_set")}


def counters(project):
    return project.outcome("source_splits").counters


def moves(project):
    """The listed moves by name, which must be those counted."""
    listed = project.table(MOVES) if (project.out / f"{MOVES}.parquet").exists() else []
    for cause in ("joined", "stated", "filled", "redrawn"):
        assert counters(project)[f"clips_moved_{cause}"] == sum(m["cause"] == cause for m in listed)
    return {m["src"]: (m["split_before"], m["split_after"], m["cause"]) for m in listed}


def hashed(rows):
    return [clip | {"src_sha256": sha(clip["src"])} for clip in rows]


def twins(rows):
    """Duplicates that win, under other names and contents."""
    return [
        clip | {"src": f"x{clip['src']}", "content": f"a{clip['content']}", "mos_std_dev": 0.5}
        for clip in rows
    ]


def test_an_entry_of_duplicates_moves_no_clip_even_in_a_new_folder(tmp_path):
    data = shutil.copytree(CASES / "splits-reshuffled", tmp_path / "data")
    after = splits_of(Project(tmp_path / "after", data).build("training_set"))
    shutil.copy(data / "pipeline.before.yaml", data / "pipeline.yaml")
    assert splits_of(Project(tmp_path / "before", data).build("training_set")) == after


def test_winning_duplicates_put_first_follow_their_sources_until_splits_changes(project, tmp_path):
    first = hashed(scenes(30))
    before = trained(project, {"lsvq": first}, "split")
    shutil.rmtree(project.out / ".state")
    both = {"konvid-1k": twins(first), "lsvq": first}
    after = trained(project, both, "split")
    assert after == {f"x{src}": split for src, split in before.items()}
    assert moves(project) == {}
    fresh = Project(tmp_path / "fresh")
    differ = after.items() - trained(fresh, both, "split").items()
    assert counters(project)["rows_held"] == len(differ) > 0

    redrawn = trained(project, both, "split", seed=1)
    assert redrawn == trained(Project(tmp_path / "other"), both, "split", seed=1)
    assert moves(project) == {
        src: (after[src], split, "redrawn") for src, split in redrawn.items() - after.items()
    }


def test_a_source_stays_when_its_first_spelling_is_removed(project):
    rows = scenes(30, content="scene{}.yuv") + scenes(30, "d")
    before = trained(project, {"lsvq": rows}, "split")
    assert trained(project, {"lsvq": rows[30:]}, "split").items() < before.items()


def test_a_source_that_filled_a_split_stays_when_it_is_no_longer_needed(project):
    before = trained(project, {"lsvq": scenes(3)}, "split", val=0.02, test=0.02)
    after = trained(project, {"lsvq": scenes(300)}, "split", val=0.02, test=0.02)
    assert before.items() < after.items()
    assert counters(project)["rows_held"]


def test_a_clip_stays_when_a_new_row_makes_its_name_ambiguous(project):
    first = hashed(scenes(30))
    before = trained(project, {"lsvq": first}, "split")
    namesakes = scenes(30, content="other{}")
    after = trained(project, {"konvid-1k": twins(first), "lsvq": first + namesakes}, "split")
    assert {src: after[f"x{src}"] for src in before} == before


def test_new_official_rows_move_only_their_own_sources(project):
    rows = scenes(30) + scenes(30, "t", "stated{}", split="train")
    before = trained(project, {"lsvq": rows}, "split")
    src = next(src for src in before if before[src] == "train")
    official = [row("new", content=f"scene{src[1:]}", split="test"), row("v", split="val")]
    after = trained(project, {"lsvq": rows + official}, "split")
    assert after == before | {src: "test", "new": "test", "v": "val"}
    assert moves(project) == {src: ("train", "test", "stated")}
    assert f"that the labels state: 1, listed in {MOVES}" in project.warnings


@pytest.mark.parametrize("split", ["val", "test"])
def test_a_new_stated_training_row_takes_its_source_to_train(project, split):
    before = trained(project, {"lsvq": scenes(30)}, "split")
    src = next(src for src in before if before[src] == split)
    stated = [row("new", content=f"scene{src[1:]}", split="train"), row("v", split="val")]
    after = trained(project, {"lsvq": scenes(30), "konvid-1k": stated}, "split")
    assert after == before | {src: "train", "new": "train", "v": "val"}
    assert moves(project) == {src: (split, "train", "stated")}


def test_moves_that_close_a_leak_or_fill_a_split_say_so(project):
    rows = hashed(scenes(30))
    before = trained(project, {"lsvq": rows}, "split")
    n = next(n for n in range(30) if before[f"c{n}"] != before["c0"])
    bridge = rows[0] | {"src": "bridge", "content": f"scene{n}"}
    trained(project, {"lsvq": [*rows, bridge]}, "split")
    assert moves(project) == {f"c{n}": (before[f"c{n}"], before["c0"], "joined")}

    trained(project, {"lsvq": [r for r in rows if before[r["src"]] == "train"]}, "split")
    filled = [split for _, split, cause in moves(project).values() if cause == "filled"]
    assert sorted(filled) == ["test", "val"]


def test_stating_a_test_set_among_existing_clips_replaces_the_drawn_one(project):
    rows = scenes(30)
    before = trained(project, {"lsvq": rows}, "split")
    after = trained(project, {"lsvq": [rows[0] | {"split": "test"}, *rows[1:]]}, "split")
    assert [src for src in after if after[src] == "test"] == ["c0"]
    assert moves(project).keys() == {src for src in after if after[src] != before[src]}


@pytest.mark.parametrize("seed", [None, 1])
def test_splits_of_an_earlier_release_hold_unless_splits_changes(project, tmp_path, seed):
    first = hashed(scenes(30))
    before = trained(project, {"lsvq": first}, "split")
    # As those releases left it: in the state folder, with no names and no settings.
    old = names.private_table("assignments")
    table = pq.read_table(project.out / names.ASSIGNMENTS)
    pq.write_table(table.drop_columns(["clip_key", "input_split"]), project.out / old)
    shutil.rmtree(project.out / ".history")
    digest = xxhash.xxh3_128_hexdigest((project.out / old).read_bytes())
    Receipt(outputs={old: digest}).write(project.out / ".receipts" / names.SPLITS)

    after = trained(project, {"konvid-1k": twins(first), "lsvq": first}, "split", seed=seed)
    changed = {f"x{src}" for src in before if after[f"x{src}"] != before[src]}
    assert moves(project).keys() == changed
    assert bool(changed) == bool(seed)


def appended(rng, entries):
    """The entries with new rows anywhere: siblings, respellings, duplicates and official rows."""
    old = [clip for rows in entries.values() for clip in rows]
    order = list(entries)
    if unused := [name for name in ("lsvq", "konvid-1k", "youtube-ugc") if name not in entries]:
        order.insert(rng.randint(0, len(order)), unused[0])
    entries = {name: list(entries.get(name, [])) for name in order}
    for rows in entries.values():
        for _ in range(rng.randint(1, 4)):
            name = f"c{rng.getrandbits(40)}"
            content = f"scene{rng.randrange(30)}{rng.choice(['', '.yuv', '.mxf'])}"
            clip = row(name, content=content, src_sha256=sha(name), mos_std_dev=rng.uniform(0.3, 1))
            if old and rng.random() < 0.3:
                clip["src_sha256"] = rng.choice(old)["src_sha256"]
            if old and rng.random() < 0.1:
                clip["split"] = rng.choice(["train", "val", "test"])
            rows.insert(rng.randint(0, len(rows)), clip)
    return entries


@pytest.mark.parametrize("seed", range(2))
def test_random_appends_move_a_clip_only_to_close_a_leak_or_fill_a_split(project, seed):
    rng, entries, before = random.Random(seed), {}, {}
    for _ in range(5):
        entries = appended(rng, entries)
        project.shards(entries, splits=SPLITS).build("training_set")
        after = {clip["src_sha256"]: clip for clip in project.table("training_set")}
        rows = [clip for rows in entries.values() for clip in rows]
        scene_splits = {(r["content"].split(".")[0], after[r["src_sha256"]]["split"]) for r in rows}
        assert len(scene_splits) == len(dict(scene_splits))

        moved = {
            key: clip
            for key, clip in after.items()
            if before.get(key, clip["split"]) != clip["split"]
        }
        assert {src: move[:2] for src, move in moves(project).items()} == {
            clip["src"]: (before[key], clip["split"]) for key, clip in moved.items()
        }
        for key, clip in moved.items():
            source = {k for k in after if after[k]["source_id"] == clip["source_id"]}
            stated = {r.get("split") for r in rows if r["src_sha256"] in source} - {None}
            is_joined = clip["split"] in map(before.get, source)
            is_stated = clip["split"] in stated or (stated and before[key] == "test")
            is_alone = all(k in source for k in after if after[k]["split"] == clip["split"])
            assert is_joined or is_stated or is_alone
        before = {key: clip["split"] for key, clip in after.items()}


def test_videos_keep_their_splits_under_new_names_and_contents(project):
    first = hashed(scenes(30))
    before = trained(project, {"lsvq": first}, "split")
    after = trained(project, {"lsvq": twins(first)}, "split")
    assert after == {f"x{src}": split for src, split in before.items()}
    assert counters(project)["rows_held"] > 0
