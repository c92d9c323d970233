"""Tables as agencies publish them and as spreadsheets save them.

A table is read in one pass of three steps.

1. Parse: `formats` (bytes to text), `rows`, `headers` and `parts` (text to names and data) and
   `cells` (text to numbers and dates), which `files.read_table` calls in turn.
2. Name each column's role: `roles`, with `axes`, `uncertainties` and the `vocabulary`.
3. Shape: `shaping` arranges the rows as a grid.
"""

from emulant.data.tables.columns import bare_name, find_column
from emulant.data.tables.files import read_table, write_table

__all__ = ["bare_name", "find_column", "read_table", "write_table"]
