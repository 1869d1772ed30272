import pytest

from mos_pipeline_tests.project import ONE_TO_FIVE, PERCENT, clips

UGC = "Vlog_720P-01b3"


@pytest.mark.parametrize(
    ("name", "text", "src"),
    [
        ("konvid-1k", '"flickr_id","mos"\n"123","3.5"', "123"),
        ("konvid-1k", "flickr_id,file_name,MOS\n123,x.mp4,3.5", "123"),
        ("konvid-1k", "file_name,MOS\n123_cut_960x540_8s.mp4,3.5", "123"),
        ("konvid-150k", "video_name,video_score\na.mp4,3.5", "a.mp4"),
        ("konvid-150k", "video_name,mos,video_score\na.mp4,3.5,4", "a.mp4"),
        ("lsvq", "name,mos_p1,mos,is_valid\nia-batch1/x,2,3.5,False", "ia-batch1/x"),
        ("lsvq", "name,mos\nia-batch1/x.mp4,3.5", "ia-batch1/x"),
        ("youtube-ugc", f"vid,MOSFull,MOSChunk00\n{UGC},3.5,2", UGC),
        ("youtube-ugc", f"X,filename,MOS.full\n1,{UGC}.mkv,3.5", UGC),
        ("waterloo-ivc-4k", "HEVC, 1, 540p, 2, 3.5", "HEVC_1_540p_2"),
        (
            "waterloo-ivc-4k",
            "Encoder;VideoNumber;Resolution;Distortion.Level;MOS\nHEVC;1;540p;2;3,5",
            "HEVC_1_540p_2",
        ),
        ("live-vqc", "File,MOS\nA001.mp4,3.5", "A001.mp4"),
    ],
)
def test_a_clip_has_one_name_across_the_layouts_of_its_corpus(project, name, text, src):
    assert project.corpus("a.txt", text, name).run().scores == {src: 3.5}


@pytest.mark.parametrize("header", ["# subjects", "x_Subjects", "X..subjects"])
def test_headers_respelled_by_matlab_and_r_match(project, header):
    project.corpus("a.csv", f"vid,{header},MOS full,stdFull\na,30,3,0.5", "youtube-ugc").run()
    assert (project.column("n_ratings"), project.column("mos_std_dev")) == ([30], [0.5])
    assert project.outcome("shard_youtube_ugc").roles[header] == "n_ratings"


def test_a_headerless_file_is_read_by_position_from_its_first_row(project):
    settings = {"scale": PERCENT, "columns": {"src": 0, "mos": 3}}
    project.corpus(
        "a.txt", "Our lab\nold town 1 2 9\nb 1 2 40.5\nc  1 2 60\n", "lab", **settings
    ).run()
    assert project.scores == {"b": 40.5, "c": 60}
    assert project.drops == [(2, "dropped_malformed")]


@pytest.mark.parametrize(
    ("text", "settings", "words"),
    [
        ("name,MOS,score\na,3,4", {}, ["'MOS'", "'score'", "columns: {mos: MOS}"]),
        ("name,file,mos\na,b,4", {}, ["'name'", "'file'", "columns: {src: name}"]),
        ("name,dmos\na,3", {}, ["higher_is_better"]),
        ("name,Quality,MOS (std)\na,3,1.2", {}, ["the score"]),
        (",mos\na,3", {}, ['columns: {src: ""}']),
        ("SRC,PVS,MOS\ns,a,3\ns,b,4", {}, ["columns: {src: PVS}"]),
        ("a 3,1\nb 4,5", {"columns": {"src": 0, "mos": 1}}, ['delimiter: " "']),
        ("name,quality\na,3", {}, ["the score", "name, quality"]),
        ("a,3\nb,4", {}, ["columns: {src: 0, mos: 1}"]),
        ("name,Quality\na,3", {"columns": {"mos": "Qualty"}}, ["Did you mean 'Quality'"]),
        ("src,video_name,mos\ns,a,3\ns,b,4\ns,c,2", {}, ["columns: {src: video_name}"]),
        ("name,mos\n" + "a,2\na,3\n" * 8, {}, ["15 of 16 rows repeat a name"]),
        ("name,score,split\na,3,x", {"keep": ["Split", "nope"]}, ["no column 'nope'"]),
    ],
)
def test_doubt_is_refused_with_the_line_that_settles_it(project, text, settings, words):
    message = project.corpus("a.csv", text, "lab", scale=ONE_TO_FIVE, **settings).refusal()
    assert all(word in message for word in words), message


def test_a_stated_delimiter_settles_decimal_commas(project):
    project.corpus("a.txt", "a 3,1\nb 4,5", columns={"src": 0, "mos": 1}, delimiter=" ").run()
    assert project.scores == {"a": 3.1, "b": 4.5}


def test_even_one_name_repeated_with_another_score_is_warned_of(project):
    assert "1 of 2 rows repeat" in project.corpus("a.csv", "name,mos\na,2\na,3").run().warnings


def test_stated_columns_settle_doubt(project):
    columns = {"src": "video name", "content": "src", "mos": "score"}
    text = "src,video_name,mos,score\ns,a,1,3\ns,b,1,4"
    project.corpus("a.csv", text, "lab", scale=ONE_TO_FIVE, columns=columns).run()
    assert project.scores == {"a": 3, "b": 4}
    assert project.column("content") == ["s", "s"]


def test_kept_columns_keep_their_values_and_are_null_elsewhere(project):
    odd = 'it\'s "odd"'
    rows = clips(1, "a", Bitrate=800, id="007", crf="2,5", **{odd: "x"})
    keep = ["bitrate", "id", "crf", odd]
    project.manifest(
        corpora={
            "konvid-1k": {"path": project.write("o'dd [1]/a.jsonl", rows), "keep": keep},
            "lsvq": {"path": project.write("b.jsonl", clips(1, "b"))},
        }
    )
    project.out = project.root / "o'ut [*]" / "x=1"
    first, second = project.run().rows
    assert [first[name] for name in keep] == [800, "007", 2.5, "x"]
    assert [second[name] for name in keep] == [None] * 4


def test_a_missing_file_is_refused_unless_optional(project):
    present = {"path": project.write("a.jsonl", clips(2))}
    project.manifest(corpora={"lsvq": present, "konvid-1k": {"path": "A.json"}})
    assert "Did you mean 'a.jsonl'" in project.refusal()
    absent = {"path": "b.csv", "optional": True, "exclude": "gone.txt", "scale": ONE_TO_FIVE}
    others = {
        "panel": absent | {"kind": "votes"},
        "duels": {"path": "c", "optional": True, "kind": "pairs"},
    }
    project.manifest(corpora={"lsvq": present, "konvid-1k": absent, **others}).run()
    assert (project.summary["inputs_missing"], project.summary["rows_out"]) == (3, 2)
    assert "nothing to unify" in project.manifest(corpora={"konvid-1k": absent}).refusal()


@pytest.mark.parametrize("parts", ["SRC,HRC", "seq,crf", "clip,screen", "video,lab"])
def test_the_part_of_a_name_that_names_the_source_is_the_content(lab, parts):
    lab.entry(f"{parts},MOS\npark,1,2\npark,2,4\nsea,1,3", columns={"src": parts.split(",")})
    assert lab.read().by_name("content") == {"park_1": "park", "park_2": "park", "sea_1": "sea"}
