import io
import json

import numpy as np
import pandas as pd
import pytest

from mos_pipeline.features import merging
from mos_pipeline.store.names import feature_files
from mos_pipeline_tests.draft.folders import workbook
from mos_pipeline_tests.project import ONE_TO_FIVE

LABELS = "clip,mos\npark.mp4,4\nbad.mp4,9\nsea.mp4,2\n"
VMAF = [63.28, 85.786, 64.119, 74.849]
LOGS = {
    "libvmaf": {"frames": [{"frameNum": n, "metrics": {"vmaf": v}} for n, v in enumerate(VMAF)]},
    "run_vmaf": {
        "executorId": "VMAF_synthetic",
        "frames": [{"frameNum": n, "VMAF_score": v} for n, v in enumerate(VMAF)],
    },
    "ffmpeg-quality-metrics": {
        "vmaf": [{"vmaf": v, "n": n} for n, v in enumerate(VMAF, 1)],
        "input_file_dist": "/tmp/park.mp4",
    },
}


def joined(project, files, labels=LABELS, name="lab", **settings):
    settings = {"features": [project.write(*file) for file in files.items()]} | settings
    return project.corpus("a.csv", labels, name, scale=ONE_TO_FIVE, **settings)


def log(*scores, **top):
    frames = [{"frameNum": n, "metrics": {"vmaf": score}} for n, score in enumerate(scores)]
    return json.dumps({**top, "frames": frames})


def matrix(rows):
    np.save(content := io.BytesIO(), np.array(rows, float))
    return content.getvalue()


@pytest.mark.parametrize("tool", LOGS)
def test_a_clips_vmaf_is_the_mean_of_its_logs_frames_and_a_clip_with_none_is_listed(project, tool):
    joined(project, {"park.json": json.dumps(LOGS[tool])}).unify()
    assert project.table("features/lab") == [
        {"src": "park.mp4", "frame": frame, "vmaf": score} for frame, score in enumerate(VMAF)
    ]
    assert project.column("vmaf") == [pytest.approx(72.0085), None]
    assert list(project.csv("unmeasured/lab")["src"]) == ["sea.mp4"]
    assert project.summary["corpora"]["lab"]["clips_unmeasured"] == 1


def test_logs_of_several_tools_and_a_table_stand_side_by_side(project):
    stats = "n:1 mse_avg:2 psnr_y:30\nn:2 mse_avg:1 psnr_y:34\n"
    table = "Video Name;MOS;bitrate;codec\nsea;2;800;h264\npark;4;1500,5;av1\n"
    joined(project, {"park.json": log(60, 70), "park_psnr.log": stats, "t.csv": table}).unify()
    rows = [
        [row[key] for key in ("src", "frame", "vmaf", "psnr_y", "bitrate")]
        for row in project.table("features/lab")
    ]
    assert rows == [
        ["park.mp4", None, None, None, 1500.5],
        ["park.mp4", 0, 60, 30, None],
        ["park.mp4", 1, 70, 34, None],
        ["sea.mp4", None, None, None, 800],
    ]
    assert project.outcome("features_lab").features == ["vmaf", "mse_avg", "psnr_y", "bitrate"]


def test_a_matrix_goes_by_position_with_dropped_rows_counted(project):
    joined(project, {"f.npy": matrix([[1, 2], [3, 4], [5, np.nan]])}).unify()
    assert project.table("features/lab") == [
        {"src": "park.mp4", "frame": None, "f0": 1, "f1": 2},
        {"src": "sea.mp4", "frame": None, "f0": 5, "f1": None},
    ]
    assert (
        "has 2 rows and no names" in joined(project, {"f.npy": matrix([[1, 2], [5, 6]])}).refusal()
    )


def test_logs_named_as_konvids_videos_match_its_ids(project):
    files = {"logs/123_original_centercrop_8s.mp4.json": log(50)}
    joined(project, files, "flickr_id,mos\n123,3\n", "konvid-1k", features="logs/*").unify()
    assert project.column("vmaf") == [50]


def test_one_name_under_two_contents_gets_each_its_own_log(project):
    labels = "content,clip,mos\npark,crf20.mp4,4\nsea,crf20.mp4,2\n"
    files = {"logs/sea/crf20.json": log(20), "logs/park/crf20.json": log(90)}
    assert joined(project, files, labels, features="logs/**/*.json").unify().column("vmaf") == [
        90,
        20,
    ]


def test_the_labels_own_vmaf_is_kept(project):
    labels = "clip,mos,vmaf\npark.mp4,4,88\nsea.mp4,2,\n"
    joined(project, {"t.csv": "clip,vmaf\npark,88.4\nsea,40\n"}, labels).unify()
    assert project.column("vmaf") == [88, 40]


def test_a_broken_log_costs_only_its_clip(project):
    files = {"logs/park.json": log(60), "logs/sea.json": log(60, 70)[:-9]}
    assert joined(project, files, features="logs/*").unify().column("vmaf") == [60, None]
    assert "cut short" in project.csv("unmeasured/lab")["cause"][0]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"other.json": log(1)}, "match no clip, or several: other.json"),
        ({"park.json": log(1), "t.csv": "clip,frame,vmaf\npark,0,2"}, "two different values"),
        ({"t.csv": "clip,f\npark,1\npark,2\nsea,1\nx,1"}, "several rows for 'park'"),
        ({"t.csv": "clip,integer_adm2,float_adm2\npark,1,2"}, "could each be 'adm2'"),
        ({"t.csv": "clip,metric,value\npark,vmaf,80\npark,ssim,0.9"}, "differ in 'metric'"),
        ({"t.csv": "clip,vmaf\npark,80\nsea,-1"}, "not on 0-100 for 1 clips: sea.mp4 has -1.00"),
        ({"t.csv": "clip,vmaf\npark,0.8\nsea,0.4"}, "not on 0-100 for 2 clips"),
        ({"t.csv": "clip;rate\npark;1,050"}, "cannot be read as numbers: '1,050'"),
        ({"t.csv": "clip,mos,note\npark,1,x"}, "no column of numbers"),
        ({"t.csv": "clip,vmaf,vmaf_model\npark,1,a\nsea,2,b"}, "several models"),
    ],
)
def test_features_in_doubt_are_refused(project, files, cause):
    assert cause in joined(project, files).refusal()


def test_rows_of_different_metrics_are_never_taken_for_frames(project):
    table = "clip,metric,value\npark,vmaf,80\npark,psnr,40\nsea,vmaf,60\nsea,psnr,30"
    for features in ("t.csv", {"path": "t.csv", "frames": "in_order"}):
        message = joined(project, {"t.csv": table}, features=features).refusal()
        assert "differ in 'metric'" in message
        assert "in_order" not in message


@pytest.mark.parametrize("cells", [7, 2**21])
def test_means_equal_pandas_whatever_the_order_of_rows_and_the_chunks(project, monkeypatch, cells):
    monkeypatch.setattr(merging, "CHUNK_CELLS", cells)
    monkeypatch.setattr(merging, "MIN_CHUNK_ROWS", 1)
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"clip": [f"c{n}" for n in rng.integers(20, size=300)]})
    table = table.assign(vmaf=rng.uniform(0, 100, 300), adm2=rng.random(300))
    table.loc[::7, "vmaf"] = None
    labels = "clip,mos\n" + "".join(f"c{n}.mp4,3\n" for n in range(20))
    in_order = {"path": "t.parquet", "frames": "in_order"}
    joined(project, {"t.parquet": table}, labels, features=in_order).unify()
    means = table.groupby("clip")["vmaf"].mean()
    assert project.column("vmaf") == pytest.approx([means[f"c{n}"] for n in range(20)])
    assert len(project.table("features/lab")) == 300


@pytest.mark.parametrize("name", ["vmaf_park.json", "park_vs_ref.json", "park/vmaf.json"])
def test_a_log_is_found_under_the_names_that_people_give_it(project, name):
    joined(project, {f"logs/{name}": log(60)}, features="logs/**/*.json").unify()
    assert project.column("vmaf") == [60, None]


@pytest.mark.parametrize(("frames", "mean"), [([0, 1], None), ([0, 4], 20), (range(8), 20)])
def test_a_log_cut_at_a_lines_end_gives_no_mean_but_a_subsampled_one_does(project, frames, mean):
    rows = "clip,frame,vmaf\n" + "".join(f"park,{frame},20\n" for frame in frames)
    stats = "".join(f"n:{n} mse_avg:2 psnr_y:30\n" for n in range(1, 9))
    assert joined(project, {"t.csv": rows, "park.log": stats}).unify().rows[0].get("vmaf") == mean
    assert ("cut short" in project.warnings) == (mean is None)


@pytest.mark.parametrize(
    ("table", "rate"),
    [
        ('clip,ci,median,n_ratings,rate,f\npark,4,4,9,"1,050",0.5', 1050),
        ("clip;score;rate;f\npark;4;1,050;0,5", 1.05),
    ],
)
def test_a_comma_is_read_as_the_file_uses_it_and_a_score_is_no_feature(project, table, rate):
    [row] = joined(project, {"t.csv": table}).unify().table("features/lab")
    assert row == {"src": "park.mp4", "frame": None, "rate": rate, "f": 0.5}


def means(project):
    return pd.read_parquet(project.build("features_lab").out / feature_files("lab")[1])


def test_infinite_frames_count_only_where_a_clip_has_no_others(project):
    rows = "clip,frame,psnr\npark,0,30\npark,1,inf\npark,2,40\nsea,0,inf\nsea,1,inf\nsea,2,inf"
    assert means(joined(project, {"t.csv": rows}))["psnr"].tolist() == [35, np.inf]


def test_matrices_stand_side_by_side_and_float32_stays_so(project):
    first = np.arange(6, dtype=np.float32).reshape(3, 2)
    np.save(project.data / "a.npy", first)
    np.save(project.data / "b.npy", -first[:, :1])
    table = means(joined(project, {}, features=["a.npy", "b.npy"])).set_index("row")
    assert table.to_dict("list") == {"f0": [0, 4], "f1": [1, 5], "f2": [0, -4]}
    assert set(table.dtypes) == {np.dtype(np.float32)}


def test_a_tables_content_tells_clips_of_one_name_apart(project):
    labels = "content,clip,mos\npark,crf20.mp4,4\nsea,crf20.mp4,2\n"
    table = "scene,clip,f\nsea,crf20,2\npark,crf20,9"
    assert means(joined(project, {"t.csv": table}, labels))["f"].tolist() == [9, 2]


def test_the_header_of_the_labels_score_is_no_feature(project):
    labels = "clip,quality,f\npark,4,1\nsea,2,5\n"
    joined(project, {"t.csv": labels}, labels, columns={"mos": "quality"})
    assert list(means(project)) == ["row", "f"]


def test_the_video_that_a_log_names_comes_before_the_logs_own_name(project):
    files = {"logs/park.json": log(60, input_file_dist="/tmp/sea.mp4")}
    assert means(joined(project, files, features="logs/*"))["row"].tolist() == [1]


def test_a_dropped_vote_does_not_cost_its_clip_the_features(project):
    votes = "clip,content,rater,vote\na,park,x,3\na,park,y,9\nb,sea,x,2\nb,sea,y,4\n"
    table = project.write("f.csv", "clip,sharp\na,1.5\nb,2.5\n")
    project.corpus("v.csv", votes, "lab", kind="votes", scale={"min": 1, "max": 5}, features=table)
    assert [row["sharp"] for row in project.run().table("features/lab")] == [1.5, 2.5]


def test_features_may_be_on_one_sheet_of_several(project):
    book = workbook(MOS=[["clip", "mos"], ["a", 3]], Objective=[["clip", "sharp"], ["a", 1.5]])
    entry = {"scale": {"min": 1, "max": 5}, "sheet": "MOS"}
    project.corpus(
        "r.xlsx", book, "lab", features={"path": "r.xlsx", "sheet": "Objective"}, **entry
    )
    assert [row["sharp"] for row in project.run().table("features/lab")] == [1.5]


def test_a_tables_ignore_overrules_the_header_of_the_labels_content(project):
    labels = "clip,group,mos\npark.mp4,a,4\nsea.mp4,b,2\n"
    files = {"t.csv": "clip,group,vmaf\npark.mp4,x,80\nsea.mp4,y,40\n"}
    refusal = joined(project, files, labels, columns={"content": "group"}).refusal()
    assert "features: [{path: t.csv, ignore: [group]}]" in refusal
    features = [{"path": "t.csv", "ignore": ["group"]}]
    joined(project, files, labels, columns={"content": "group"}, features=features).unify()
    assert project.column("vmaf") == [80, 40]
