"""Files as people have them, turned into columns of cells with true line numbers.

Nothing here knows what a column means. No row is lost: one that cannot be read is reported.
"""

from mos_pipeline.readers.opening import open_table
from mos_pipeline.readers.table import Block, Options, Table

__all__ = ["Block", "Options", "Table", "open_table"]
