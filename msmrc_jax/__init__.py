"""Reading comprehension where the answer is not one span of the text.

The names here and in `msmrc_jax.analysis` are the public interface; all else is internal.
"""

import lazy_loader

__version__ = "0.2.0"

# `__init__.pyi` lists the names. Each is imported on first use, so `msmrc --help` loads no JAX.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
