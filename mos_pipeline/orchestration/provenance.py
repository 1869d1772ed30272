"""Telling Dagster what each asset was really made from.

Left alone, it takes the versions that it last heard of before the step began. Those are out of
date when the sensor has not yet seen an edit, or when a step had to build what it depends on.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import dagster as dg

from mos_pipeline.orchestration.graph import Node
from mos_pipeline.orchestration.versions import Versions
from mos_pipeline.store.receipts import Receipt

DATA_VERSION = "dagster/data_version"
_CODE_VERSION = "dagster/code_version"
_INPUT_VERSION = "dagster/input_data_version/"
_INPUT_EVENT = "dagster/input_event_pointer/"


def observed_versions(node: Node, versions: Versions) -> dict[str, str]:
    """The version of each observed asset that a step depends on."""
    return {name: versions.of(name, node.name) for name in node.observed}


def provenance(node: Node, receipt: Receipt, versions: Versions) -> dict[str, str]:
    """The tags from which Dagster tells whether an asset is in sync."""
    parents = receipt.upstream | observed_versions(node, versions)
    return {
        DATA_VERSION: receipt.version,
        _CODE_VERSION: node.code_version,
        **{_INPUT_VERSION + name: parents[name] for name in node.parents if name in parents},
    }


def is_recorded(instance: dg.DagsterInstance, name: str, tags: Mapping[str, str]) -> bool:
    """Whether an asset's last materialization has this provenance."""
    event = instance.get_latest_materialization_event(dg.AssetKey(name))
    last = event and event.asset_materialization
    return bool(last and tags.items() <= (last.tags or {}).items())


def materialization(
    node: Node, metadata: Mapping[str, Any], tags: Mapping[str, str]
) -> dg.AssetMaterialization:
    """For an asset outside the run. Dagster counts a parent only if it has an event's tag too."""
    events = {_INPUT_EVENT + name: "NULL" for name in node.parents}
    return dg.AssetMaterialization(node.name, metadata=metadata, tags={**tags, **events})


def observations(
    instance: dg.DagsterInstance, versions: Mapping[str, str]
) -> Iterator[dg.AssetObservation]:
    """An observation of each asset whose version is news to Dagster."""
    for name, version in versions.items():
        records = instance.fetch_observations(dg.AssetKey(name), limit=1).records
        last = records[0].asset_observation if records else None
        if not last or last.tags.get(DATA_VERSION) != version:
            yield dg.AssetObservation(name, tags={DATA_VERSION: version})
