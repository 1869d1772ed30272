import pytest

from mos_pipeline.store import digests
from mos_pipeline_tests.project import clips, sha


def labelled(project, names, files, name="konvid-150k"):
    for file, content in files.items():
        project.write(f"videos/{file}", content)
    return project.corpus("a.jsonl", [{"src": n, "mos": 3} for n in names], name, clips="videos/")


def test_published_labels_deduplicate_across_corpora_by_their_videos(project):
    project.write("kv/123_original_8s.mp4", "same")
    project.write("kv/456.mp4", "other")
    project.write("ls/ia-batch1/x.mp4", "same")
    konvid = {"path": project.write("a.csv", "flickr_id,mos\n123,3\n456,3"), "clips": "kv"}
    lsvq = {"path": project.write("b.csv", "name,mos\nia-batch1/x,70"), "clips": "ls"}
    project.manifest(corpora={"konvid-1k": konvid, "lsvq": lsvq}).run()
    assert project.column("src_sha256") == [sha("same"), sha("other")]
    assert project.summary["cross_corpus_dedups"] == 1


def test_empty_and_missing_videos_leave_distinct_clips_and_a_warning(project):
    labelled(project, ["a", "b", "c", "ghost"], {"a.mp4": "", "b.mp4": "", "c.mp4": "c"}).run()
    assert project.column("src_sha256") == [None, None, sha("c"), None]
    assert "'ghost'" in project.warnings
    assert "empty file" in project.warnings


def test_a_name_is_never_matched_to_a_namesake_in_another_folder(project):
    files = {
        "one/x.mp4": "1",
        "two/x.mp4": "2",
        "y.mp4": "3",
        "old/y.mp4": "4",
        "Z.MP4": "5",
        "y.json": "6",
    }
    labelled(project, ["one/x", "three/x", "x", "y", "z.mp4"], files).run()
    assert project.column("src_sha256") == [sha(1), None, None, sha(3), sha(5)]
    assert "several files" in project.warnings


def test_an_unchanged_video_is_read_once_even_across_an_interrupted_run(project, monkeypatch):
    read, digest_of = [], digests.digest_of

    def spy(source, algorithm):
        if source.name.endswith("clip5.mp4") and interrupted:
            raise KeyboardInterrupt
        read.append(source.name)
        return digest_of(source, algorithm)

    monkeypatch.setattr(digests, "digest_of", spy)
    names = [row["src"] for row in clips(8)]
    labelled(project, names, {f"{name}.mp4": name for name in names})
    interrupted = True
    with pytest.raises(KeyboardInterrupt):
        project.run()
    interrupted = False
    project.run().run(force=True)
    project.write("videos/clip0.mp4", "edited")
    assert project.run().rows[0]["src_sha256"] == sha("edited")
    videos = sorted(name for name in read if name.endswith("mp4"))
    assert videos == [f"videos/{name}.mp4" for name in ["clip0", *names]]


def test_a_shard_knows_each_rows_video_reference_and_place_in_the_input(project):
    project.write("videos/sub/a.mp4", "a")
    text = f"clip,mos,ref,sha256\nx,9,,\nragged\na,3,park.yuv,{sha(1)}\nb,4,,"
    project.corpus("a.csv", text, clips="./videos").run()
    rows = project.table("shards/konvid-150k")
    assert [(row["video_path"], row["reference"], row["input_row"]) for row in rows] == [
        ("videos/sub/a.mp4", "park.yuv", 2),
        (None, None, 3),
    ]


def test_a_shards_ledger_keeps_what_is_known_of_an_excluded_clip(project):
    project.write("videos/a.mp4", "a")
    text = "clip,content,mos,split\na,park,3,test\nb,sea,4,"
    project.corpus("a.csv", text, clips="videos", exclude=project.write("x.txt", "a")).run()
    [row] = project.table(".state/tables/shard_konvid_150k.drops")
    assert [row[name] for name in ("content", "src_sha256", "corpus_source", "input_split")] == [
        "park",
        sha("a"),
        "konvid-150k",
        "test",
    ]
    assert "content" not in project.table("dropped_rows")[0]


def test_a_video_fills_the_facts_that_its_label_leaves_out(lab):
    frame = b"FRAME\n" + bytes(16 * 8 * 3 // 2)
    lab.write("v/a.y4m", b"YUV4MPEG2 W16 H8 F30:1 Ip C420jpeg\n" + frame * 15)
    lab.write("v/b.yuv", bytes(8 * 4 * 3 // 2 * 10))
    lab.write("v/c.mp4", "no video")
    text = "clip,mos,width,fps\na,3,,60\nb,3,8,5\nc,3,,"
    lab.entry(text, clips="v", raw={"width": 99, "height": 4, "pix_fmt": "yuv420p"}).read()
    facts = [
        lab.by_name(name) for name in ("width", "height", "framerate", "duration_s", "pix_fmt")
    ]
    assert [[fact[clip] for fact in facts] for clip in "abc"] == [
        [16, 8, 60, 0.5, "yuv420p"],
        [8, 4, 5, 2, "yuv420p"],
        [None] * 5,
    ]
    assert "1 row has a video that cannot be read" in lab.warnings


def test_a_renamed_video_is_not_probed_again(lab, monkeypatch):
    lab.write("v/a.yuv", bytes(48))
    lab.entry(
        "clip,mos\na,3", clips="v", raw={"width": 8, "height": 4, "pix_fmt": "yuv420p"}
    ).read()
    (lab.project.data / "v/a.yuv").rename(lab.project.data / "v/A.yuv")
    monkeypatch.setattr("mos_pipeline.video.cache.probe", None)
    assert lab.read().by_name("width") == {"a": 8}


def test_rows_of_one_video_are_told_apart_as_they_are_without_the_videos(lab):
    lab.write("videos/a.mp4", "a")
    lab.entry("clip,screen,mos\na.mp4,tv,2\na.mp4,phone,4", clips="videos")
    assert "differ in 'screen'" in lab.refusal()
    lab.entry("clip,mos\na.mp4,2\na.mp4,4", clips="videos").read()
    assert "repeat a name with another score" in lab.warnings
