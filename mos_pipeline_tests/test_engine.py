import pytest

from mos_pipeline.base import engine
from mos_pipeline.base.errors import Refusal


def memory_limit(folder):
    with engine.connect(folder) as database:
        return database.sql("SELECT current_setting('memory_limit')").fetchall()[0][0]


@pytest.mark.parametrize(
    ("stated", "limit"), [("4Gi", "4.0 GiB"), ("512 MiB", "512.0 MiB"), ("1.5gb", "1.3 GiB")]
)
def test_a_memory_budget_is_read_in_any_usual_unit(tmp_path, monkeypatch, stated, limit):
    monkeypatch.setenv("MOS_PIPELINE_MEMORY", stated)
    assert memory_limit(tmp_path) == limit


@pytest.mark.parametrize("stated", ["4096", "lots"])
def test_a_memory_budget_with_no_unit_is_refused(tmp_path, monkeypatch, stated):
    monkeypatch.setenv("MOS_PIPELINE_MEMORY", stated)
    with pytest.raises(Refusal, match=f"MOS_PIPELINE_MEMORY={stated} is not a size with a unit"):
        memory_limit(tmp_path)


def test_the_default_budget_stays_within_what_the_process_may_use(tmp_path, monkeypatch):
    monkeypatch.delenv("MOS_PIPELINE_MEMORY", raising=False)
    monkeypatch.setitem(engine.OFFLINE, "memory_limit", "100MiB")  # as in a small container
    assert memory_limit(tmp_path) == "50.0 MiB"


def test_a_full_spill_disk_is_not_taken_for_lack_of_memory(tmp_path, monkeypatch):
    monkeypatch.setenv("MOS_PIPELINE_MEMORY", "20MB")
    with pytest.raises(OSError, match="No space left"), engine.connect(tmp_path) as database:
        database.execute("""
            SET max_temp_directory_size = '1MB';  -- by default, most of the disk's free space
            CREATE TABLE large AS SELECT hash(range) FROM range(9000000)
        """)
