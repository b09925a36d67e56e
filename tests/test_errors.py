import concurrent.futures
import errno

import jax
import pytest
import requests
import tensorstore
from gcsfs.retry import HttpError
from google.api_core import exceptions as google_errors

from msmrc_jax.errors import (
    InfrastructureError,
    InputError,
    device_fault,
    is_infrastructure_fault,
    summary,
)

XlaError = jax.errors.JaxRuntimeError


def caused_by(cause, error):
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    "error",
    [
        InfrastructureError("lost"),
        TimeoutError("Timed out while waiting for async_write_complete barrier."),
        concurrent.futures.TimeoutError(),
        ConnectionResetError(),
        OSError(errno.EIO, "Input/output error"),
        OSError(errno.ESTALE, "Stale file handle"),
        XlaError("UNAVAILABLE: Socket closed"),
        XlaError("DEADLINE_EXCEEDED: Barrier timed out"),
        XlaError("FAILED_PRECONDITION: Buffer Definition Event: Gloo all-reduce failed: [pair.cc]"),
        ValueError("ABORTED: All 32 retry attempts failed: UNAVAILABLE: CURL error"),
        HttpError({"code": 503, "message": "Backend Error"}),
        google_errors.TooManyRequests("one write a second"),
        requests.ConnectionError(),
        Exception("Failed to get url https://x. HTTP code: 503."),
        caused_by(TimeoutError(), RuntimeError("save failed")),
    ],
    ids=repr,
)
def test_faults_of_the_machinery(error):
    assert is_infrastructure_fault(error)


@pytest.mark.parametrize(
    "error",
    [
        InputError("UNAVAILABLE: is the name of this file"),
        caused_by(ConnectionError(), InputError("no such folder, and no network")),
        BrokenPipeError(),
        FileNotFoundError(errno.ENOENT, "No such file"),
        OSError(errno.ENOSPC, "No space left on device"),
        XlaError("RESOURCE_EXHAUSTED: Out of memory"),
        XlaError("INVALID_ARGUMENT: wrong shape"),
        ValueError("DATA_LOSS: Error reading local file"),
        HttpError({"code": 403, "message": "Forbidden"}),
        Exception("Failed to get url https://x. HTTP code: 403."),
        KeyError("bug"),
    ],
    ids=repr,
)
def test_what_a_restart_would_not_mend(error):
    assert not is_infrastructure_fault(error)


def test_a_summary_keeps_the_cause_and_drops_tensorstores_details():
    assert (
        summary(ValueError("DATA_LOSS: bad\nchunk [source locations='x']"))
        == "DATA_LOSS: bad chunk"
    )
    full_disk = ValueError("RESOURCE_EXHAUSTED: Error writing [os_error_code='28']")
    assert summary(caused_by(full_disk, RuntimeError())) == "No space left on device"


def test_a_devices_error_is_known_on_a_first_call_and_on_a_later_one():
    def refuse_ones(value):
        assert value == 0
        return value

    later, first = (jax.jit(lambda x: jax.pure_callback(refuse_ones, x, x)) for _ in range(2))
    later(jax.numpy.zeros(())).block_until_ready()
    for function in (first, later):
        with pytest.raises(Exception) as raised:
            function(jax.numpy.ones(())).block_until_ready()
        assert device_fault(raised.value).startswith(("INTERNAL: ", "UNKNOWN: "))


def test_tensorstores_error_with_no_details_is_no_devices(tmp_path):
    (tmp_path / "empty").touch()
    store = tensorstore.open({"driver": "json", "kvstore": f"file://{tmp_path}/empty"}).result()
    with pytest.raises(ValueError, match=r"^FAILED_PRECONDITION") as raised:
        store.read().result()
    assert device_fault(raised.value) is None


def test_tensorstores_error_is_no_devices(tmp_path):
    (tmp_path / ".zarray").write_text("{")
    with pytest.raises(ValueError, match=r"^(FAILED_PRECONDITION|DATA_LOSS)") as raised:
        tensorstore.open({"driver": "zarr", "kvstore": f"file://{tmp_path}/"}).result()
    assert device_fault(raised.value) is None
    assert (
        device_fault(ValueError("RESOURCE_EXHAUSTED: Error writing [os_error_code='28']")) is None
    )
