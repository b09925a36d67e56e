import collections
import concurrent.futures
import dataclasses
import shutil
import sys
import threading

import numpy as np
import pytest

from msmrc_jax import InputError, atomic
from msmrc_jax.dataset import prepare, sources
from msmrc_jax.dataset.store import write_shard
from msmrc_jax.devices import hosts
from msmrc_jax.experiment import prepared_store
from msmrc_jax.workers import WorkerPool
from tests.processes import config_flag, run, started, wait_until
from tests.toy import records, write


@pytest.fixture
def store(toy, tmp_path):
    def prepared(cache="cache", **overrides):
        task = toy.task(**{"data__cache_dir": tmp_path / cache, "data__workers": 1} | overrides)
        return prepared_store(task, sources.fingerprints(task.config))

    return prepared


@pytest.fixture
def small_store(store, toy, monkeypatch):
    """Prepares 40 questions, as 8 shards."""
    monkeypatch.setattr(sources, "CHUNK_QUESTIONS", 5)
    toy.checkpoint("bert")  # Made before any thread asks for it.
    return lambda cache="cache", **overrides: store(cache, data__train=toy.test, **overrides)


@pytest.fixture
def written(monkeypatch):
    """The numbers of the shards that this process labels."""
    numbers = []

    def counted(folder, number, shard):
        numbers.append(number)
        write_shard(folder, number, shard)

    monkeypatch.setattr("msmrc_jax.dataset.store.write_shard", counted)
    return numbers


@pytest.fixture
def on_hosts(small_store, monkeypatch):
    """Prepares in a thread for each named cache, as hosts would. Returns who wrote each file."""

    def prepare_on(*caches):
        host = threading.local()
        barrier = threading.Barrier(len(caches), timeout=60)
        values = [None] * len(caches)
        writers = collections.defaultdict(list)
        staged = atomic.staged

        def gather(value):
            values[host.index] = value
            barrier.wait()
            gathered = list(values)
            barrier.wait()
            return gathered

        def recorded(path):
            writers[path.parents[2].name, path.name].append(host.index)
            return staged(path)

        def prepare_as(index):
            host.index = index
            return small_store(caches[index]).counts["questions read"]

        with monkeypatch.context() as patch:
            patch.setattr(hosts, "gather", gather)
            patch.setattr("jax.process_index", lambda: host.index)
            patch.setattr(atomic, "staged", recorded)
            with concurrent.futures.ThreadPoolExecutor(len(caches)) as pool:
                assert list(pool.map(prepare_as, range(len(caches)))) == [40] * len(caches)
        return writers

    return prepare_on


def contents(store):
    return {path.name: path.read_bytes() for path in store.folder.glob("[!.]*")}


def test_the_store_follows_content_and_the_dev_slice_ignores_the_seed(toy, store, tmp_path):
    first = store()
    assert store(seed=5, data__train=shutil.copy(toy.train, tmp_path)).folder == first.folder
    assert store(model__max_length=48).folder != first.folder
    assert 20 <= len(first.held_out) <= 70
    more = write(tmp_path / "more.jsonl", records(60, 2))
    both = store(data__train=[more, toy.test], data__dev="none")
    assert both.counts["questions read"] == 100 and not both.held_out
    unlabelled = write(tmp_path / "u.jsonl", [{"question": "q", "passages": ["p"]}])
    with pytest.raises(InputError, match=r"no question to train on.*no reference answer: 1"):
        store(data__train=unlabelled)


def test_the_store_follows_the_dev_file_and_refuses_one_that_is_the_training_file(toy, store):
    assert store(data__train=toy.test, data__dev=toy.train).size
    with pytest.raises(InputError, match=r"in the dev set too: 40.*give data.dev other questions"):
        store(data__train=toy.test, data__dev=toy.test)


def test_only_its_owner_can_read_a_store(small_store):
    folder = small_store().folder
    assert folder.stat().st_mode & 0o777 == 0o700
    with_text = [*folder.glob("0*.array_record"), *folder.glob("0*.json")]
    assert {path.stat().st_mode & 0o777 for path in with_text} == {0o600}


def test_a_plugins_source_is_part_of_the_key(toy):
    task = toy.task(data__train=toy.test)
    fingerprints = sources.fingerprints(task.config)
    built_in = prepared_store(task, fingerprints)
    task.parts = dataclasses.replace(task.parts, fingerprint="a digest of the plugin")
    assert prepared_store(task, fingerprints).folder != built_in.folder


def test_the_encoding_is_obeyed_and_is_part_of_the_key(store, tmp_path):
    data = tmp_path / "data.csv"
    # Read as Windows-1252, the "č" is an "è".
    data.write_bytes("question,passage,answer\nwhere,in Peč,Peč\n".encode("cp1250"))
    settings = {"data__train": data, "data__dev": "none"}
    right, wrong = (store(data__encoding=name, **settings) for name in ("cp1250", "cp1252"))
    assert right.folder != wrong.folder and contents(right) != contents(wrong)


def test_workers_without_jax_write_what_one_process_writes(small_store, monkeypatch):
    imported = set()

    class WatchedPool(WorkerPool):
        def close(self):
            imported.update(self.submit(lambda _: list(sys.modules)).result())
            super().close()

    monkeypatch.setattr(prepare, "WorkerPool", WatchedPool)
    one, several = small_store("one"), small_store("several", data__workers=2)
    assert contents(one) == contents(several) and len(contents(one)) == 3 * 8 + 1
    np.testing.assert_equal(one[one.size - 1], several[one.size - 1])
    assert "msmrc_jax.tasks.features" in imported
    assert not imported & {"jax", "flax", "grain", "torch"}


def test_two_runs_can_prepare_at_once(small_store):
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        first, second = pool.map(small_store, ["shared"] * 2)
    assert contents(first) == contents(small_store("alone")) and first.counts == second.counts


def test_only_missing_or_damaged_shards_are_made_again(small_store, written):
    first = small_store()
    before, folder = contents(first), first.folder
    (folder / "00001.array_record").write_bytes(before["00001.array_record"][:-9])
    (folder / "00004.json").write_bytes(before["00004.json"].replace(b"1", b"2"))
    (folder / "00006.array_record").unlink()
    written.clear()
    assert contents(small_store()) == before and written == [1, 4, 6]
    (folder / "manifest.json").write_text("{")
    assert contents(small_store()) == before and written == [1, 4, 6]


def test_hosts_share_the_shards_and_each_file_has_one_writer(on_hosts, small_store):
    writers = on_hosts("cache", "cache", "cache")
    assert len(writers) == 3 * 8 + 1 and all(len(found) == 1 for found in writers.values())
    assert [writers["cache", f"{n:05}.json"][0] for n in range(8)] == [0, 1, 2, 0, 1, 2, 0, 1]
    assert writers["cache", "manifest.json"] == [0]
    assert not on_hosts("cache", "cache", "cache")

    folder = small_store().folder
    assert not list(folder.glob(".*"))
    (folder / "00004.json").unlink()
    mended = on_hosts("cache", "cache", "cache")
    assert list(mended.values()) == [[1]] * 3 and ("cache", "00004.json") in mended
    (folder / "manifest.json").write_text("{")
    assert on_hosts("cache", "cache", "cache") == {("cache", "manifest.json"): [0]}


def test_hosts_with_disks_of_their_own_each_get_a_whole_store(on_hosts, small_store):
    expected = contents(small_store("ready"))
    writers = on_hosts("ready", "left", "right", "left")
    assert len(writers) == 2 * (3 * 8 + 1) and all(len(found) == 1 for found in writers.values())
    assert [writers["left", f"{n:05}.json"][0] for n in range(8)] == [1, 3] * 4
    assert contents(small_store("left")) == contents(small_store("right")) == expected


def test_a_bad_record_stops_training_unless_skipped(store, tmp_path):
    data = write(tmp_path / "data.jsonl", [*records(30, 0), {"question": "?"}, *records(9, 1)])
    with pytest.raises(InputError, match=r"data\.jsonl:31: no 'passages'.*skip_bad_records"):
        store(data__train=data)
    counts = store(data__train=data, data__skip_bad_records=True).counts
    assert (counts["skipped: bad record"], counts["questions read"]) == (1, 39)
    with pytest.raises(InputError, match=":31:"):
        store(data__train=data)


@pytest.mark.full
def test_a_killed_prepare_resumes_on_two_hosts(toy, tmp_path):
    data = write(tmp_path / "data.jsonl", records(7 * 4096, 0))
    config = toy.config(data__train=data, data__cache_dir=tmp_path / "cache", data__workers=2)
    arguments = ["prepare", config_flag(config, tmp_path)]
    with started(tmp_path / "log", *arguments) as process:
        wait_until(lambda: any(tmp_path.glob("cache/prepared/*/*.sha256")), process)
    done = {path: path.stat().st_mtime_ns for path in tmp_path.glob("cache/prepared/*/*.sha256")}
    table = run(*arguments, processes=2).stdout
    assert len(done) < 7 and table.count("questions read") == 1 and " 28672 " in table
    assert all(path.stat().st_mtime_ns == time for path, time in done.items())
