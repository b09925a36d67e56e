"""The old home of `cells_under_header`."""

from msmrc_jax.formats.layouts.delimited import cells_under_header as cells_under_header
