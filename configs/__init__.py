"""Shipped configs, each usable by its name: `msmrc train --config=multispan_small`."""
