"""`mos-pipeline`: the two things that are not a Dagster command."""

import argparse
import shutil
import sys
from pathlib import Path

from mos_pipeline.base.errors import Refusal, some

_STARTER = ("dagster.yaml", "workspace.yaml", "data/pipeline.yaml", "data/sample")
_DG_PROJECT = """\
directory_type = "project"

[project]
root_module = "mos_pipeline"

[cli.telemetry]
enabled = false
"""


def main() -> None:
    parser = argparse.ArgumentParser(prog="mos-pipeline")
    commands = parser.add_subparsers(required=True)
    for name, command in (("init", init), ("verify", verify)):
        subparser = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        subparser.add_argument("folder", type=Path)
        subparser.set_defaults(command=command)
    arguments = parser.parse_args()
    try:
        print(arguments.command(arguments.folder))
    except (Refusal, OSError) as error:
        sys.exit(str(error))


def init(folder: Path) -> str:
    """Write a starter folder with the sample data."""
    if taken := [name for name in (*_STARTER, "dg.toml") if (folder / name).exists()]:
        raise Refusal(f"{folder} already has {some(taken)}. Choose a new folder.")
    package = Path(__file__).parent
    origin = package / "starter" if (package / "starter").is_dir() else package.parent  # a checkout
    (folder / "data").mkdir(parents=True, exist_ok=True)
    for name in _STARTER:
        copy = shutil.copytree if (origin / name).is_dir() else shutil.copyfile
        copy(origin / name, folder / name)
    (folder / "dg.toml").write_text(_DG_PROJECT)
    return (
        f"Wrote {folder}. In that folder, run:\n"
        "  dagster asset materialize --select '*' -m mos_pipeline.definitions"
    )


def verify(folder: Path) -> str:
    """Check that every file in an output folder is whole and belongs to one build."""
    from mos_pipeline.store.verification import faults, has_receipts

    if found := faults(folder):
        raise Refusal(f"In {folder}, {some(found, 20)}. Run the pipeline again.")
    if has_receipts(folder):
        return "Every output is whole, and they belong to one build."
    return "The corpus files belong to one build. Without .receipts, the rest cannot be checked."
