"""A study's results as a Markdown page."""

import pandas as pd

from mos_pipeline.base.text import markdown_table, markdown_text
from mos_pipeline.importance.study import Importance


def importance_page(name: str, result: Importance) -> str:
    """The ranking, then the diagnostics, the rows used and the warnings."""
    facts, outcome = result.outcome.facts, result.outcome
    parts = [
        f"# Permutation importance: {markdown_text(name)}\n",
        f"Baseline PLCC: {facts['baseline_plcc']:.6f} "
        f"({outcome.counters['rows_used']}-row sample). RMSE: {facts['baseline_rmse']:.3f}. "
        f"Rows read: {outcome.counters['rows_in']:,}, of which "
        f"{outcome.counters['dropped_non_finite']:,} lack a finite number.\n",
        _drops(result.features),
    ]
    if result.groups is not None:
        parts += [
            "## Diagnostics\n",
            f"± above is the noise of shuffling alone. The intervals are a {facts['intervals']}.\n",
            _diagnostics(result.features, "Feature"),
        ]
        if len(result.groups):
            parts += ["## Groups, shuffled together\n", _diagnostics(result.groups, "Group")]
        if "grouping" in facts:
            parts.append(f"{markdown_text(facts['grouping'])}\n")
    if "join_rule" in facts:
        parts.append(
            f"{outcome.counters['clips_matched']:,} of {outcome.counters['clips_in']:,} clips have "
            f"a score; {facts['join_rule']}.\n"
        )
    if outcome.rows_used not in ("", *outcome.warnings):
        parts.append(f"{markdown_text(outcome.rows_used)}\n")
    if outcome.warnings:
        parts += [
            "## Warnings\n",
            "".join(f"- {markdown_text(text)}\n" for text in outcome.warnings),
        ]
    return "\n".join(parts)


def _drops(table: pd.DataFrame) -> str:
    return markdown_table(
        ["Rank", "Feature", "Baseline PLCC", "After permutation", "Drop ± std"],
        (
            [
                row["rank"],
                row["feature"],
                f"{row['baseline_plcc']:.4f}",
                f"{row['permuted_plcc']:.4f}",
                f"{row['drop']:+.4f} ± {row['drop_std']:.4f}",
            ]
            for row in table.to_dict("records")
        ),
    )


def _diagnostics(table: pd.DataFrame, heading: str) -> str:
    return markdown_table(
        [heading, "Drop", "95% interval", "RMSE increase", "Conditional drop"],
        (
            [
                row["feature"],
                f"{row['drop']:+.4f}",
                f"{row['drop_low']:+.4f} to {row['drop_high']:+.4f}",
                f"{row['rmse_increase']:+.3f}",
                f"{row['conditional_drop']:+.4f}",
            ]
            for row in table.to_dict("records")
        ),
    )
