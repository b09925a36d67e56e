"""Keeps Orbax from burying our one message about a failed save or read under its tracebacks.

Each array that is on its way when one fails repeats the error, which is raised to us anyway.
"""

import functools
import inspect
import logging
import re
import sys
import traceback
import warnings

_REPEATED_ERROR = re.compile(
    r"Failed to run|_SignalingThread.* raised|Failed to (write|update) metadata"
)


@functools.cache
def silence() -> None:
    """Installs the filters, once for the process."""
    logging.getLogger("absl").addFilter(lambda record: not _REPEATED_ERROR.search(str(record.msg)))
    logging.getLogger("asyncio").addFilter(lambda record: not _is_about_orbax(record))
    warnings.filterwarnings("ignore", "coroutine '.*serialize.*' was never awaited")
    earlier_hook = sys.unraisablehook

    def hook(unraisable: "sys.UnraisableHookArgs") -> None:
        if not _is_abandoned_array(unraisable):
            earlier_hook(unraisable)

    sys.unraisablehook = hook


def _is_abandoned_array(unraisable: "sys.UnraisableHookArgs") -> bool:
    """Whether the error is from an array that Orbax stopped waiting for when another failed."""
    if inspect.iscoroutine(unraisable.object):
        return "orbax" in unraisable.object.cr_code.co_filename
    # TensorStore reports this for each array that ends after Orbax has closed its event loop.
    return unraisable.object is None and str(unraisable.exc_value) == "Event loop is closed"


def _is_about_orbax(record: logging.LogRecord) -> bool:
    """Whether asyncio is reporting a task that Orbax abandoned, or that task's error."""
    frames = traceback.walk_tb(record.exc_info[2] if record.exc_info else None)
    places = [str(record.msg), *(frame.f_code.co_filename for frame, _ in frames)]
    return any("orbax" in place for place in places)
