import errno
import os
import stat
import subprocess
import sys

import pytest

from msmrc_jax import atomic
from tests.object_store import object_store


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("permissions", [0o600, 0o640, 0o664, 0o444])
def test_a_replaced_file_keeps_its_mode_and_is_private_meanwhile(tmp_path, permissions):
    path = tmp_path / "answers.jsonl"
    path.write_text("old")
    path.chmod(permissions)
    with atomic.staged(path) as temporary:
        temporary.write_text("new")
        assert mode(temporary) == 0o600
    assert (path.read_text(), mode(path)) == ("new", permissions)


def test_a_replaced_folder_keeps_its_mode(tmp_path):
    (tmp_path / "export").mkdir(mode=0o700)
    with atomic.staged(tmp_path / "export") as temporary:
        temporary.mkdir()
    assert mode(tmp_path / "export") == 0o700


def test_a_new_file_gets_the_usual_mode_even_with_the_longest_name(tmp_path):
    (tmp_path / "usual").touch()
    atomic.write_text(tmp_path / ("a" * 255), "new")
    assert mode(tmp_path / ("a" * 255)) == mode(tmp_path / "usual")


@pytest.mark.parametrize(
    ("error", "message"),
    [(SystemExit(143), "143"), (OSError(errno.ENOSPC, "No space"), "No space: .*answers.jsonl")],
)
def test_a_failure_leaves_only_the_old_file(tmp_path, error, message):
    path = tmp_path / "answers.jsonl"
    path.write_text("old")
    with pytest.raises(type(error), match=message), atomic.staged(path) as temporary:
        temporary.write_text("half")
        raise error
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


def test_only_the_files_abandoned_for_one_path_are_removed(tmp_path):
    ours, theirs = (tmp_path / f"[a]{'long' * 20}{number}" for number in range(2))
    with atomic.staged(theirs) as in_use:
        in_use.write_text("theirs")
        killed_writer = atomic.staged(ours)
        killed_writer.__enter__().write_text("half")
        atomic.remove_abandoned(ours)
        assert list(tmp_path.iterdir()) == [in_use]


INTERRUPTED_UPLOADS = """
import contextlib, io, pathlib
from unittest.mock import patch
from msmrc_jax import atomic, read_examples, storage

class Failing(io.FileIO):
    def read(self, size=-1):
        if self.tell():
            raise OSError("interrupted")
        return super().read(1 << 20)

def open_failing(file, mode="r", *args, real_open=open, **options):
    is_large = mode == "rb" and pathlib.Path(file).stat().st_size > 5 << 20
    return Failing(file) if is_large else real_open(file, mode, *args, **options)

folder = storage.as_path("gs://bucket/folder")
atomic.write_text(folder / "data", '{"question": "q", "passages": "p"}')
with atomic.staged(folder) as temporary:
    (temporary / "inner").mkdir(parents=True)
    (temporary / "inner/file").write_text("whole")
with patch("builtins.open", open_failing), patch("io.open", open_failing):
    with contextlib.suppress(OSError):
        atomic.write_text(folder / "data", "x" * (6 << 20))
    with contextlib.suppress(OSError), atomic.staged(folder) as temporary:
        temporary.mkdir()
        (temporary / "small").write_text("new")
        (temporary / "data").write_text("x" * (6 << 20))
assert next(read_examples("gs://bucket/folder/data")).question == "q"
"""


def test_an_interrupted_upload_leaves_only_the_old_objects():
    with object_store() as (objects, environment):
        command = [sys.executable, "-c", INTERRUPTED_UPLOADS]
        subprocess.run(command, env=os.environ | environment, check=True, timeout=120)
    assert objects.keys() == {"folder/data", "folder/inner/file"}


WITH_TENSORFLOW = """
from etils import epath
from msmrc_jax import atomic, read_examples, storage

epath.Path(".").exists()  # Another library has used etils already.
folder = storage.as_path("gs://bucket/folder")
assert storage.children(folder) == []
atomic.write_text(folder / "data", '{"question": "q", "passages": "p"}')
assert next(read_examples("gs://bucket/folder/data")).question == "q"
assert storage.children(folder) == [folder / "data"]
assert (folder / "data").open("rb").readable()
"""


def test_a_bucket_is_never_read_through_an_installed_tensorflow(tmp_path):
    (tmp_path / "tensorflow.py").write_text("raise SystemExit('TensorFlow was imported')")
    program = f"import sys; sys.path.append({str(tmp_path)!r})\n{WITH_TENSORFLOW}"
    with object_store() as (_, environment):
        environment = {k: v for k, v in (os.environ | environment).items() if k != "EPATH_USE_TF"}
        subprocess.run([sys.executable, "-c", program], env=environment, check=True, timeout=120)
