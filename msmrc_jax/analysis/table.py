"""A table of figures that can also draw itself."""

import difflib
from typing import TYPE_CHECKING

from msmrc_jax import table
from msmrc_jax.errors import InputError

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class Table(table.Table):
    """A table of figures. Its `rows` are plain dicts, so `pandas.DataFrame(table.rows)` works."""

    def plot(self, x: str, *ys: str, by: str | None = None) -> "Figure":
        """Draws the columns `ys` against `x`, with a series for each value of the column `by`."""
        # Matplotlib is slow to import, and most uses of a table need none.
        from msmrc_jax.analysis import plots

        columns = self.columns
        for name in [x, *(ys or ["a column to plot"]), *([by] if by else [])]:
            if self.rows and name not in columns:
                nearest_first = difflib.get_close_matches(name, columns, len(columns), cutoff=0)
                raise InputError(f"the table lacks {name!r}; it has {', '.join(nearest_first)}")
        return plots.chart(self.rows, x, ys, by)
