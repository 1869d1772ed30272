"""A data folder for one test, and the ways to run the pipeline on it."""

import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pyarrow.parquet as pq
import pytest
import yaml

from mos_pipeline.base.errors import Refusal
from mos_pipeline.steps import Run, materialize
from mos_pipeline.store.build import Folders

ROOT = Path(__file__).parents[1]
SAMPLE = ROOT / "data/sample"
BIN = Path(sys.executable).parent
MATERIALIZE = ["asset", "materialize", "-m", "mos_pipeline.definitions", "--select"]
ONE_TO_FIVE = {"min": 1, "max": 5}
PERCENT = {"min": 0, "max": 100}


def sha(text):
    return hashlib.sha256(str(text).encode()).hexdigest()


def jsonl(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def clips(count, prefix="clip", **fields):
    return [{"src": f"{prefix}{n}", "mos": 1 + n % 40 / 10, **fields} for n in range(count)]


def lasting_bytes(path):
    """A file's bytes; but of the report, which has a date, only those that show it to be whole."""
    content = path.read_bytes()
    return content[:15] + content[-15:] if path.name == "report.html" else content


class Project:
    def __init__(self, root, data=None):
        self.root, self.data, self.out = root, data or root / "data", root / "out"
        self.root.mkdir(parents=True, exist_ok=True)
        self.data.mkdir(exist_ok=True)

    def write(self, name, content):
        """Write text, bytes, a list of records as JSON Lines, or a DataFrame."""
        path = self.data / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, pd.DataFrame):
            (content.to_parquet if name.endswith("parquet") else content.to_csv)(path, index=False)
        else:
            content = jsonl(content) if isinstance(content, list) else content
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return name

    def manifest(self, **sections):
        self.write("pipeline.yaml", yaml.safe_dump(sections, sort_keys=False))
        return self

    def corpus(self, file, content, name="konvid-150k", **settings):
        """Make this file the only corpus."""
        return self.manifest(corpora={name: {"path": self.write(file, content), **settings}})

    def shards(self, shards, **sections):
        """Make a JSON Lines corpus of each list of rows."""
        corpora = {
            name: {"path": self.write(f"{name}.jsonl", rows)} for name, rows in shards.items()
        }
        return self.manifest(corpora=corpora, **sections)

    def run(self, force=False):
        self.built = materialize(Folders(self.data, self.out), force=force)
        return self

    def build(self, step):
        """Build one step and what it needs, which spares a test the report."""
        run = Run(Folders(self.data, self.out))
        run.build(step)
        self.built = run.built
        return self

    def unify(self):
        return self.build("unified_corpus")

    def refusal(self):
        with pytest.raises(Refusal) as caught:
            self.run()
        return str(caught.value)

    def environment(self, **more):
        inherited = {key: value for key, value in os.environ.items() if key != "DAGSTER_HOME"}
        folders = {"MOS_PIPELINE_DATA": str(self.data), "MOS_PIPELINE_OUT": str(self.out)}
        return inherited | folders | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"} | more

    def cli(self, select="*", *arguments, **environment):
        return subprocess.run(
            [BIN / "dagster", *MATERIALIZE, select, *arguments],
            cwd=self.root,
            env=self.environment(**environment),
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
        )

    def table(self, name):
        return pq.read_table(self.out / f"{name}.parquet").to_pylist()

    def csv(self, name):
        return pd.read_csv(self.out / f"{name}.csv")

    def column(self, name):
        return [row[name] for row in self.rows]

    @property
    def rows(self):
        return self.table("unified_corpus")

    @property
    def scores(self):
        return {row["src"]: row["mos_native"] for row in self.rows}

    @property
    def drops(self):
        return [(row["line"], row["reason"]) for row in self.table("dropped_rows")]

    @property
    def summary(self):
        return json.loads((self.out / "summary.json").read_text())

    @property
    def rebuilt(self):
        return {name for name, built in self.built.items() if not built.reused}

    @property
    def warnings(self):
        return "\n".join(text for name in self.built for text in self.outcome(name).warnings)

    def outcome(self, step):
        return self.built[step].outcome

    def published(self, view=lasting_bytes):
        """Every file outside the state folder."""
        files = {path.relative_to(self.out).as_posix(): path for path in self.out.rglob("*")}
        return {
            name: view(path) for name, path in files.items() if path.is_file() and name[0] != "."
        }
