"""`python -m msmrc_jax` is the `msmrc` command."""

import sys

from msmrc_jax.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
