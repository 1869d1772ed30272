"""Tables whose headers and summary rows are in no word list. All scores are synthetic."""

import re
from itertools import permutations

import numpy as np
import pandas as pd
import pytest

from mos_pipeline_tests.draft.folders import (
    CLIPS,
    LABELS,
    LONG,
    MOS,
    NAMED,
    NUMBERED,
    RATERS,
    SOURCES,
    VOTES,
    assert_is_the_test,
    drafted,
    only_entry,
)
from mos_pipeline_tests.ingest.conftest import Lab, offers

WORDS = ["", "1 - Bad", "2 - Poor", "3 - Fair", "4 - Good", "5 - Excellent"]
SIDEWAYS = pd.DataFrame(VOTES.T, columns=CLIPS["clip"]).rename_axis("subject").reset_index()
SPANISH = LONG[["rater", "clip", "vote"]].set_axis(["Participante", "Vídeo", "Puntuación"], axis=1)
GERMAN = pd.DataFrame(
    {"Proband": LONG.index // 48 + 1, "Video": LONG["clip"], "Bewertung": LONG["vote"]}
)
CROWD = pd.DataFrame(
    {
        "HITId": [f"H{at % 48}" for at in LONG.index],
        "WorkerId": LONG["rater"],
        "WorkTimeInSeconds": 20 + LONG.index % 37,
        "Input.video_url": "https://example.org/v/" + LONG["clip"],
        "Answer.quality": LONG["vote"],
    }
)
FORM = pd.DataFrame(
    {"Timestamp": "2024/01/01", "Name": RATERS, "Age": [23, 31, 45, 28, 39, 52]}
    | {
        f"Rate the quality [{clip}]": [WORDS[vote] for vote in votes]
        for clip, votes in zip(CLIPS["clip"], VOTES, strict=True)
    }
)


def with_foot(table, *rows):
    return table.to_csv(index=False) + "".join(",".join(map(str, row)) + "\n" for row in rows)


WITH_SUMMARIES = {
    "labels": with_foot(LABELS, ["Mittelwert", "", MOS.mean().round(2)]),
    "a row per clip": with_foot(
        CLIPS[["clip"]].join(NUMBERED),
        ["Moyenne", *VOTES.mean(0).round(2)],
        ["Écart-type", *VOTES.std(0).round(2)],
    ),
    "named raters": with_foot(
        CLIPS[["clip"]].join(NAMED).assign(Average=MOS, StDev=VOTES.std(1)),
        ["Average", *VOTES.mean(0), MOS.mean(), ""],
    ),
    "a row per rater": with_foot(
        SIDEWAYS, ["MOS", *MOS.round(2)], ["CI95", *(0.8 * VOTES.std(1)).round(2)]
    ),
}


@pytest.mark.parametrize("layout", WITH_SUMMARIES)
def test_a_closing_row_of_means_is_no_clip_and_no_rater(project, layout):
    only_entry(project, {"scores.csv": WITH_SUMMARIES[layout]})
    clips = assert_is_the_test(project)
    assert layout == "labels" or set(clips["n_ratings"]) == {6}


def test_a_last_clip_that_scores_the_mean_stays_or_is_asked_about(project):
    lab, scores = Lab(project), [1.25, 2.25, 4.25, 4.75, 3.75, 3.25]
    names = ["pier", "dune", "park", "town", "reef", "barn"]
    files = pd.DataFrame({"clip": [f"{name}.mp4" for name in names], "mos": scores})
    assert len(lab.entry(files).read().by_name("mos")) == 6
    assert "line 7" in lab.entry(files.assign(clip=names)).refusal()


@pytest.mark.parametrize("table", [SPANISH, GERMAN, CROWD, FORM])
def test_votes_under_unknown_headers_are_drafted_right(project, table):
    only_entry(project, {"votes.csv": table})
    assert set(assert_is_the_test(project)["n_ratings"]) == {6}


@pytest.mark.parametrize("table", [SPANISH, GERMAN, CROWD])
def test_the_first_offer_reads_long_votes_under_unknown_headers(project, table):
    lab = Lab(project).entry(table, kind="votes").follow("columns")
    assert list(lab.by_name("mos_native").values()) == pytest.approx(MOS)


def test_a_forms_question_names_its_clip(project):
    assert list(Lab(project).entry(FORM, kind="votes").read().by_name("mos")) == [*CLIPS["clip"]]


def test_a_zero_among_votes_on_one_to_five_may_be_a_missed_vote(project):
    table = CLIPS[["clip"]].join(NUMBERED)
    table.loc[::12, "s03"] = 0
    assert only_entry(project, {"votes.csv": table})["scale"] == "???"


@pytest.mark.parametrize(
    "names",
    [
        "crf" + CLIPS["crf"].astype(str) + "/" + CLIPS["content"] + ".mp4",
        CLIPS["content"] + (CLIPS.index % 4 + 2).astype(str) + "_25fps.yuv",
        CLIPS["clip"].str.replace("crf20", "ref").str.replace("crf", "").radd("the_"),
    ],
)
def test_the_first_offer_finds_every_clips_source(project, names):
    table = pd.DataFrame({"clip": names, "mos": MOS})
    first, *_ = Lab(project).entry(table).read().source_offers
    assert only_entry(project)["content_in_name"] == first["content_in_name"]
    assert_is_the_test(project)


@pytest.mark.parametrize("prefix", ["", "take_off_"])
def test_a_codec_in_the_names_is_no_part_of_the_source(project, prefix):
    endings = ["_h264_500k.mp4", "_h264_900k.mp4", "_hevc_500k.mp4", "_hevc_900k.mp4"] * 12
    only_entry(
        project, {"a.csv": pd.DataFrame({"clip": prefix + CLIPS["content"] + endings, "mos": MOS})}
    )
    assert_is_the_test(project)


def test_the_words_of_acr_are_votes_on_one_to_five_only(project):
    form = FORM.replace({word: word[4:] for word in WORDS[1:]})
    only_entry(project, {"form.csv": form})
    assert_is_the_test(project)
    lab = Lab(project).entry("clip,r1,r2\na,Fair,Good", kind="votes", scale={"min": 0, "max": 10})
    assert "'Fair'" in lab.refusal()


def test_the_draft_names_the_numbers_that_it_does_not_read(project):
    drafted(project, {"a.csv": LABELS.assign(Streuung=VOTES.std(1), Probanden=6)})
    assert "Not read: 'Streuung', 'Probanden'" in project.draft


def test_a_name_that_is_joined_with_a_condition_still_holds_its_source(project):
    table = LABELS[["clip", "mos"]].merge(pd.DataFrame({"screen": ["tv", "phone"]}), how="cross")
    entry = only_entry(project, {"scores.csv": table})
    project.manifest(corpora={"lab": entry}, splits={}).build("training_set")
    assert len({row["source_id"] for row in project.table("training_set")}) == 12
    del entry["content_in_name"]
    assert "content_in_name" in project.manifest(corpora={"lab": entry}, splits={}).refusal()


def test_a_clip_joins_the_longest_known_content_that_begins_its_name(project):
    known = pd.DataFrame({"clip": [*"abcd"], "content": ["park", "park_joy", "sea", "7"], "mos": 3})
    new = ["park_vp9.webm", "Park_Joy_vp9.webm", "season_vp9.webm", "7_vp9.webm"]
    corpora = drafted(project, {"known.csv": known.assign(mos=[1.5, 2.5, 3.5, 4.5])})["corpora"]
    corpora["new"] = corpora["known"] | {
        "path": project.write("new.csv", pd.DataFrame({"clip": new, "mos": 3})),
        "content_in_name": False,
    }
    rows = project.manifest(corpora=corpora, splits={}).build("training_set").table("training_set")
    sources = [row["source_id"] for row in rows]
    assert [a == b for a, b in zip(sources[:4], sources[4:], strict=True)] == [1, 1, 0, 0]
    assert len(set(sources)) == 6


@pytest.mark.parametrize("other", ["{}_sky-av1-{}", "{}_vp9_{}", "{}-{}"])
def test_two_labs_that_end_a_sources_name_differently_share_it(project, other):
    labs = {
        f"{lab}.csv": pd.DataFrame({"clip": [*map(form.format, CLIPS["content"], CLIPS["crf"])]})
        .assign(mos=MOS + shift)
        .round(2)
        for lab, form, shift in (("one", "{}_h264_{}", 0), ("two", other, -0.02))
    }
    corpora = drafted(project, labs)["corpora"]
    rows = project.manifest(corpora=corpora, splits={}).build("training_set").table("training_set")
    assert len({row["source_id"] for row in rows}) == 12


def test_a_content_joins_another_corpuss_that_begins_it_unless_either_has_both(project):
    contents = {
        "one": ["beach_1920x1080_50.yuv", "park", "park_night", "sea_view", "hill", "hill_top"],
        "two": ["Beach", "park", "sea", "sea_view", "seal", "lake"],
    }
    corpora = {
        name: {
            "path": project.write(
                f"{name}.csv",
                pd.DataFrame({"content": own, "mos": 3})
                .rename_axis("clip")
                .reset_index()
                .assign(clip=[f"{name}{letter}" for letter in "abcdef"]),
            ),
            "scale": {"min": 1, "max": 5},
        }
        for name, own in contents.items()
    }
    rows = project.manifest(corpora=corpora, splits={}).build("training_set").table("training_set")
    assert pd.factorize(pd.DataFrame(rows)["source_id"])[0].tolist() == [
        *range(6),
        0,
        1,
        6,
        3,
        7,
        8,
    ]


def test_a_folder_for_each_rater_is_one_test(project):
    files = {f"sessions/{r}/ratings.csv": own[["clip", "vote"]] for r, own in LONG.groupby("rater")}
    assert only_entry(project, files)["kind"] == "votes"
    assert set(assert_is_the_test(project)["n_ratings"]) == {6}


def test_a_column_that_tells_apart_files_of_one_name_is_offered_as_their_source(project):
    table = pd.DataFrame({"title": CLIPS["content"], "file": "crf" + CLIPS["crf"].astype(str)})
    drafted(project, {"mos.csv": table.assign(mos=MOS)})
    first = re.search(r"write in the entry:\n +(.*)", project.refusal())[1]
    project.draft = project.draft.replace("    path:", f"    {first}\n    path:")
    assert_is_the_test(project)


def test_a_form_whose_questions_name_no_files_is_offered_as_a_row_for_each_rater(project):
    form = FORM.drop(columns="Name").rename(columns=lambda header: header.replace(".mp4", " it"))
    project.corpus("form.csv", form, kind="votes", scale={"min": 1, "max": 5})
    assert re.search(r"write in the entry:\n +columns: {clips: \[.Rate", project.refusal())


def test_pairs_as_pwcmp_heads_them_need_no_setting(project):
    pairs = pd.DataFrame({"condition_A": [*"xxyy"], "condition_B": [*"yyzz"]})
    pairs = pairs.assign(observer="o1", is_A_selected=[1, 0, 1, 0])
    assert only_entry(project, {"pairs.csv": pairs}) == {"path": "pairs.csv", "kind": "pairs"}


def test_a_drafted_source_keeps_its_words_and_loses_the_codec_that_all_have(project):
    names = CLIPS["clip"].str.replace("pier", "pier_view").str.replace("crf", "h264_")
    entry = only_entry(project, {"mos.csv": pd.DataFrame({"clip": names, "mos": MOS})})
    assert re.search(entry["content_in_name"], names[0])[1] == "pier_view"


@pytest.mark.parametrize("others", [[], ["crf"]])
def test_sources_in_a_second_table_are_found(project, others):
    names = [f"v{at * 7919 % 1000}.mp4" for at in CLIPS.index]
    stimuli = CLIPS[others].assign(video=names, source=CLIPS["content"])
    files = {"mos.csv": LABELS[["mos"]].assign(video=names), "stimuli.csv": stimuli}
    assert only_entry(project, files)["content_in_table"] == "stimuli.csv"
    assert_is_the_test(project)


def test_a_closing_row_of_means_is_found_below_many_blocks(project, monkeypatch):
    monkeypatch.setattr("mos_pipeline.readers.delimited.BLOCK_BYTES", 500)
    project.corpus("a.csv", WITH_SUMMARIES["labels"], "lab", scale={"min": 1, "max": 5}).unify()
    assert list(project.scores) == list(CLIPS["clip"])


@pytest.mark.parametrize(
    "name", ["{0:03}_h264_{2}_{1}.mp4", "{0:03}_{1}_{2}.mp4", "lab_{2}k_x264_{1}_q{2}.mp4"]
)
def test_a_source_is_found_at_any_place_and_beside_a_running_number(project, name):
    names = [name.format(at, content, crf) for at, _, content, crf in CLIPS.itertuples()]
    drafted(project, {"mos.csv": LABELS[["mos"]].assign(file=names)})
    assert_is_the_test(project)


def test_a_word_of_a_question_does_not_make_spaces_the_delimiter(project):
    form = FORM.rename(columns={"Age": "How often do you watch video? (1-5)"})
    entry = only_entry(project, {"form.csv": form.drop(columns="Name")})
    assert entry["kind"] == "votes" and "delimiter" not in entry


def test_a_table_about_the_raters_is_no_corpus(project):
    people = pd.DataFrame({"rater": RATERS, "age": [23, 31, 45, 28, 39, 52]})
    assert only_entry(project, {"votes.csv": LONG, "users.csv": people})["path"] == "votes.csv"


def test_a_few_genres_that_begin_the_names_are_not_the_sources(project):
    genres = pd.Series(["Gaming", "Sports", "Vlog"]).repeat(16).reset_index(drop=True)
    rows = pd.DataFrame({"vid": genres + "_" + CLIPS["clip"], "category": genres, "mos": MOS})
    assert "columns" not in only_entry(project, {"mos.csv": rows})


def test_the_rater_is_offered_though_some_rows_name_no_clip(project):
    rows = LONG[["rater", "clip", "vote"]].set_axis(["PID", "stimulus", "response"], axis=1)
    rows = pd.concat([pd.DataFrame({"PID": RATERS}), rows])
    message = Lab(project).entry(rows, kind="votes").refusal()
    assert offers(message)[0]["columns"] == {"rater": "PID", "mos": "response"}


def test_only_the_likeliest_kind_of_column_is_offered(project):
    lab = Lab(project).entry(CROWD.assign(Title="Rate it"), kind="votes")
    found = [lines["columns"] for lines in offers(lab.refusal())]
    assert found == [{"src": "Input.video_url", "mos": "Answer.quality"}]


@pytest.mark.parametrize("by_source", [False, True])
def test_lists_for_each_split_may_name_clips_or_sources(project, by_source):
    said = pd.Series(["train"] * 32 + ["val"] * 8 + ["test"] * 8)
    names = CLIPS["content" if by_source else "clip"].groupby(said).unique()
    lists = {f"splits/{split}.txt": "\n".join(own) for split, own in names.items()}
    drafted(project, {"mos.csv": LABELS.drop(columns="content"), **lists})
    assert list(assert_is_the_test(project)["split"]) == list(said)


@pytest.mark.parametrize(
    "name",
    [
        "{codec}/{source}_{codec}_{rate}.mp4",
        "{codec}/{source}_{rate}.mp4",
        "https://example.org/videos/{codec}/{source}_{codec}_{rate}.mp4",
        "videos\\{rate}\\{source}_{codec}_{rate}.mp4",
        "{source}/{codec}/{rate}.mp4",
        "videos/{source}/{codec}_{rate}.mp4",
        "{codec}/{rate}/{source}.mp4",
    ],
)
def test_a_source_is_one_folder_or_part_of_the_files_own_name(project, name):
    settings = [(codec, rate) for rate in ("900k", "300k") for codec in ("h264", "hevc")] * 12
    names = [
        name.format(source=source, codec=codec, rate=rate)
        for source, (codec, rate) in zip(CLIPS["content"], settings, strict=True)
    ]
    table = pd.DataFrame({"clip": names, "mos": MOS})
    first, *_ = Lab(project).entry(table).read().source_offers
    assert [re.search(first["content_in_name"], name)[1][:4] for name in names] == [
        *CLIPS["content"]
    ]
    assert only_entry(project).get("content_in_name") in (None, first["content_in_name"])


def test_a_rater_whose_file_comes_after_the_draft_counts(project):
    files = {
        f"data/{rater}_2026-03-02.csv": votes[["clip", "content", "vote"]]
        for rater, votes in LONG.groupby("rater")
    }
    *early, late = files
    drafted(project, {name: files[name] for name in early})
    project.write(late.replace("03-02", "03-03"), files[late])
    assert_is_the_test(project)


@pytest.mark.parametrize("seed", range(6))
def test_a_drafted_pattern_parts_no_source_however_many_words_its_names_have(project, seed):
    rng = np.random.default_rng(seed)
    sizes = rng.choice([1, 2, 2, 2, 3], len(SOURCES))
    sources = ["_".join([s, s[::-1], s * 2][:n]) for s, n in zip(SOURCES, sizes, strict=True)]
    damage = ["blur_1", "blur_2", "h264_crf_30", "packet_loss_5", "ref", "noise"][: 4 + seed % 3]
    clips = [(own, f"{own}_{each}.mp4") for own in sources for each in rng.choice(damage, 4, False)]
    table = pd.DataFrame({"clip": [name for _, name in clips], "mos": MOS})
    entry = only_entry(project, {"mos.csv": table})
    # Five kinds of damage may as well be five sources, so there the draft only offers its pattern.
    assert ("content_in_name" in entry) == (len(damage) < 6)
    [first, *_] = Lab(project).entry(table).read().source_offers
    pattern = (first | entry)["content_in_name"]
    assert len({(own, re.search(pattern, name)[1]) for own, name in clips}) == len(SOURCES)
    assert len({re.search(pattern, name)[1] for _, name in clips}) == len(SOURCES)


def _duels(headers, sides):
    """Each rater compares the encodes of each source, and all but one prefer the better."""
    rows = [
        (number, source, a, b, sides[(rater == "bob") == (a < b)])
        for number, rater in enumerate(RATERS, 1)
        for source, own in CLIPS.groupby("content")["clip"]
        for a, b in permutations(own, 2)
    ]
    return pd.DataFrame(rows, columns=headers)


def _assert_the_best_encode_wins(project):
    [name] = drafted(project)["corpora"]
    table = project.build(f"shard_{name}").csv(f"pair_scores/{name}").set_index("src")
    assert table.loc["pier_crf20.mp4", ["wins", "losses"]].tolist() == [30, 6]


def test_comparisons_are_known_by_two_columns_of_the_same_names(project):
    headers = ["observer", "scene", "condition_1", "condition_2", "selection"]
    entry = only_entry(project, {"pc.csv": _duels(headers, (1, 2))})
    assert (entry["kind"], entry["columns"]["winner"]) == ("pairs", "selection")
    _assert_the_best_encode_wins(project)


@pytest.mark.parametrize("notes", [[], ["trial"]])
def test_a_file_of_comparisons_for_each_rater_makes_one_entry(project, notes):
    table = _duels(["rater", "scene", "left_video", "right_video", "choice"], ("left", "right"))
    for rater, own in table.groupby("rater"):
        own = own.sample(frac=1, random_state=rater).assign(trial=range(1, len(own) + 1))
        own = own[[*notes, "left_video", "right_video", "choice"]]
        project.write(f"results/subject_{rater}.csv", own)
    assert only_entry(project)["kind"] == "pairs"
    _assert_the_best_encode_wins(project)


@pytest.mark.parametrize(
    "name",
    [
        "D:\\test\\{codec}\\{source}\\{rate}k.mp4",
        "{serial:03}_{source}_{codec}_{rate}kbps.mp4",
        "{source} - {damage}.mp4",
    ],
)
def test_sources_are_found_beside_bitrates_serial_numbers_and_spaced_dashes(project, name):
    rng, damage = np.random.default_rng(0), ["blur", "packet loss low", "white noise", "freeze"]
    rates, serials = rng.choice(9000, 48, False), rng.permutation(48)
    titles = [f"{each} {each[::-1]}"[: 4 if at % 3 else 9] for at, each in enumerate(SOURCES)]
    names = [
        name.format(
            source=titles[at // 4],
            codec=("AVC", "HEVC")[at % 2],
            rate=rates[at],
            serial=serials[at],
            damage=damage[at % 4],
        )
        for at in range(48)
    ]
    drafted(project, {"mos.csv": pd.DataFrame({"clip": names, "mos": MOS})})
    assert_is_the_test(project)


def test_raters_files_of_several_types_are_listed_without_the_manifest(project):
    sheets = [own[["clip", "vote"]] for _, own in LONG.groupby("rater")]
    only_entry(project, {f"s{at}.{'csv' if at else 'xlsx'}": own for at, own in enumerate(sheets)})
    assert set(assert_is_the_test(project)["n_ratings"]) == {6}


@pytest.mark.parametrize("header", ["{}", "Rate the quality [{}]"])
@pytest.mark.parametrize(
    "about",
    [{"Subject": range(1, 7)}, {"Participant": RATERS, "Age": 30}, {"Timestamp": "2026/03/02"}],
)
def test_a_row_for_each_rater_is_drafted_when_the_clips_are_no_files(project, about, header):
    clips = [header.format(name.removesuffix(".mp4")) for name in CLIPS["clip"]]
    table = pd.DataFrame(about, range(6)).join(pd.DataFrame(VOTES.T, columns=clips))
    drafted(project, {"votes.csv": table})
    assert_is_the_test(project)


def test_all_the_clips_are_offered_before_those_of_one_source(project):
    clips = CLIPS["clip"].str.replace("crf", "").str.removesuffix(".mp4").tolist()
    table = pd.DataFrame(VOTES.T, columns=clips).assign(Timestamp="2026/03/02")
    [first, *_] = offers(Lab(project).entry(table, kind="votes").refusal())
    assert first["columns"]["clips"] == clips
