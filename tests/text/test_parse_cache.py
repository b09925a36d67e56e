import contextlib
import json
import pickle
import sqlite3
import zlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from msmrc_jax.text.parsing import ParseCache
from msmrc_jax.workers import WorkerPool

pytestmark = pytest.mark.smoke

TREES = {("tall", "oaks"): [(0, 1), (0, 2), (1, 2)], ("tall oaks\ud800",): [(0, 1)]}


def changed_entries(data):
    for ranges in TREES.values():
        entry = zlib.compress(json.dumps(ranges).encode(), 1)
        assert entry in data
        data = data.replace(entry, entry[:5] + bytes([entry[5] ^ 1]) + entry[6:])
    return data


def test_entries_belong_to_one_version(tmp_path):
    folder = tmp_path / "odd ?#% name"
    ParseCache(folder, "a").write(TREES)
    assert ParseCache(folder, "a").read([*TREES, ("walls",)]) == TREES
    assert ParseCache(folder, "b").read(TREES) == {}


@pytest.mark.parametrize(
    ("damage", "is_written_again"),
    [
        (lambda data: b"not a database" * 100, False),
        (lambda data: data[: len(data) // 2], False),
        (lambda data: b"", True),
        (changed_entries, True),
    ],
)
def test_damage_is_a_miss(tmp_path, caplog, damage, is_written_again):
    cache = ParseCache(tmp_path, "a")
    cache.write(TREES)
    (path,) = tmp_path.glob("*/*")
    path.write_bytes(damage(path.read_bytes()))
    assert cache.read(TREES) == {}
    cache.write(TREES)
    assert cache.read(TREES) == (TREES if is_written_again else {})
    assert is_written_again or str(path.parent) in caplog.text


def test_an_entry_that_is_a_pickle_is_not_unpickled(tmp_path):
    cache = ParseCache(tmp_path, "a")
    cache.write(TREES)
    (path,) = tmp_path.glob("*/*")
    with contextlib.closing(sqlite3.connect(path)) as database, database:
        database.execute("UPDATE parses SET ranges = ?", [pickle.dumps([(0, 1)])])
    assert cache.read(TREES) == {}


def test_a_folder_that_cannot_be_written_warns_once(tmp_path, caplog):
    (tmp_path / "file").touch()  # unlike permissions, this stops root too
    cache = ParseCache(tmp_path / "file" / "cache", "a")
    cache.write(TREES)
    cache.write(TREES)
    assert cache.read(TREES) == {}
    assert caplog.text.count("not being saved") == 1


def test_processes_lose_no_entries(tmp_path):
    cache = ParseCache(tmp_path, "a")
    entries = [{(str(i),): [(0, 1)]} for i in range(40)]
    with WorkerPool(cache, 3) as pool:
        for future in [pool.submit(ParseCache.write, entry) for entry in entries]:
            future.result()
    assert len(cache.read([sentence for entry in entries for sentence in entry])) == 40


def test_no_read_or_write_fails_while_others_commit(tmp_path):
    cache = ParseCache(tmp_path, "a")

    def is_read_back(number):
        entry = {(str(number),): [(0, 1)]}
        cache.write(entry)
        return cache.read(entry) == entry

    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(is_read_back, range(48)))


def test_only_its_owner_can_read_the_cache_even_if_others_once_could(tmp_path):
    ParseCache(tmp_path, "a").write(TREES)
    (folder,) = (path for path in tmp_path.iterdir() if path.is_dir())
    assert folder.stat().st_mode & 0o777 == 0o700
    folder.chmod(0o755)
    ParseCache(tmp_path, "a").write(TREES)
    assert folder.stat().st_mode & 0o777 == 0o700
