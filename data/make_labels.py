"""Write the sample's labels. Every name, hash and score is synthetic.

Usage: python data/make_labels.py [FOLDER]
"""

import csv
import hashlib
import itertools
import json
import math
import random
import sys
from pathlib import Path

# label: (clips, lowest score, highest score, mean quality from 0 to 1)
CORPORA = {
    "konvid-1k": (240, 1, 5, 0.50),
    "konvid-150k": (400, 1, 5, 0.58),
    "lsvq": (400, 0, 100, 0.64),
    "youtube-ugc": (240, 1, 5, 0.68),
    "waterloo-ivc-4k": (240, 0, 100, 0.54),
    "netflix-public": (160, 0, 100, 0.72),
}
Row = dict[str, object]


def shard(label: str, rng: random.Random) -> list[Row]:
    clips, low, high, mean = CORPORA[label]
    rows: list[Row] = []
    for index in range(clips):
        name = f"{label}_synthetic_{index:03d}.mp4"
        width, height = rng.choice([(960, 540), (1280, 720), (1920, 1080)])
        rows.append(
            {
                "src": name,
                "src_sha256": hashlib.sha256(name.encode()).hexdigest(),
                "corpus": label,
                "corpus_version": "synthetic",
                "content": f"{label}_scene_{index // 4:03d}",
                "mos": round(low + (high - low) * rng.betavariate(9 * mean, 9 - 9 * mean), 3),
                "mos_std_dev": round((high - low) * rng.uniform(0.1, 0.2), 3),
                "n_ratings": rng.randint(20, 120),
                "width": width,
                "height": height,
                "framerate": rng.choice([24, 25, 30]),
            }
        )
    return rows


def plant_rules(shards: dict[str, list[Row]]) -> None:
    konvid, large, lsvq, ugc, waterloo, netflix = shards.values()

    def same_clip(winner: Row, loser: Row, spreads: tuple[float, float | None]) -> None:
        loser["src_sha256"] = str(winner["src_sha256"]).upper()
        winner["mos_std_dev"], loser["mos_std_dev"] = spreads

    same_clip(lsvq[0], konvid[0], (12, 0.6))  # 0.6 on 1-5 is 15 on the unified axis
    same_clip(waterloo[0], netflix[0], (18, 0))  # a zero spread loses
    same_clip(ugc[0], large[0], (0.9, None))  # and so does a missing one
    for index in range(1, 6):
        same_clip(konvid[index], large[index], (0.5, 0.5))  # a tie keeps the first seen
    same_clip(large[10], large[11], (0.4, 0.7))  # within one corpus
    ugc[1]["src_sha256"] = None  # with no hash, the name identifies the clip
    ugc.append(ugc[1] | {"mos_std_dev": 1.1})

    konvid[20]["mos"] = 5.04  # within the slack, so kept and not clipped
    konvid[21]["mos"] = 7.2  # dropped_bad_scale
    netflix[20]["mos"] = 104.5
    large[20]["mos"] = None  # dropped_malformed
    ugc[20]["corpus"] = "some-other-corpus"  # dropped_unknown_corpus


def votes(rng: random.Random) -> list[list[object]]:
    """Twelve raters, of whom the last votes at random."""
    raters = [(rng.gauss(0, 0.3), rng.uniform(0.3, 0.7)) for _ in range(11)] + [(0, 3)]
    table: list[list[object]] = [["clip", "content", *(f"rater_{n:02d}" for n in range(1, 13))]]
    for index in range(120):
        quality = rng.uniform(1.3, 4.7)
        marks = [min(5, max(1, round(rng.gauss(quality + bias, sd)))) for bias, sd in raters]
        table.append([f"panel_synthetic_{index:03d}.mp4", f"panel_scene_{index // 2:03d}", *marks])
    return table


def pairs(rng: random.Random) -> tuple[list[list[object]], list[list[object]]]:
    """Comparisons within each of thirty scenes, and anchors for all but the last."""
    table: list[list[object]] = [["a", "b", "winner", "count", "content"]]
    anchors: list[list[object]] = [["src", "mos"]]
    for scene in range(30):
        names = [f"duels_synthetic_{scene:02d}_{level}.mp4" for level in range(4)]
        for a, b in itertools.combinations(range(4), 2):
            wins = sum(rng.random() < 1 / (1 + math.exp(0.6 * (b - a))) for _ in range(40))
            for winner, count in ((a, wins), (b, 40 - wins)):
                table.append([names[a], names[b], names[winner], count, f"duels_scene_{scene}"])
        if scene < 29:
            anchors += [[names[0], rng.randint(15, 40)], [names[3], rng.randint(65, 90)]]
    return table, anchors


def main(folder: Path) -> None:
    rng = random.Random(0)
    folder.mkdir(parents=True, exist_ok=True)
    shards = {label: shard(label, rng) for label in CORPORA}
    plant_rules(shards)
    for label, rows in shards.items():
        text = "".join(json.dumps(row) + "\n" for row in rows)
        cut_short = '{"src": "lsvq_synthetic_400.mp4", "mo' if label == "lsvq" else ""
        (folder / f"{label}.jsonl").write_text(text + cut_short, newline="\n")
    (folder / "broken_clips.txt").write_text(f"{shards['lsvq'][30]['src']}\n", newline="\n")
    for name, table in zip(("votes", "pairs", "anchors"), (votes(rng), *pairs(rng)), strict=True):
        with (folder / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(table)


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parent / "sample")
