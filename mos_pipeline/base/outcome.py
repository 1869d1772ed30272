"""What a step has to say about its work, in a form that can be stored and shown again."""

from typing import Any

from pydantic import BaseModel, ConfigDict

Records = list[dict[str, Any]]


class Outcome(BaseModel):
    model_config = ConfigDict(ser_json_inf_nan="null")

    rows: int = 0
    columns: dict[str, str] = {}  # the main table's column types
    counters: dict[str, int] = {}
    facts: dict[str, str | int | float] = {}
    warnings: list[str] = []
    tables: dict[str, Records] = {}  # a few rows each, however large the input
    charts: dict[str, str] = {}  # SVG
    data: dict[str, Any] = {}  # for later steps; not shown
