import concurrent.futures
import shutil

import numpy as np
import pytest

from msmrc_jax import InputError
from msmrc_jax.dataset import sources
from msmrc_jax.training import labelling, prepare
from tests.processes import config_flag, run, started, wait_until
from tests.toy import records, write


@pytest.fixture
def store(toy, tmp_path):
    def prepared(cache="cache", **overrides):
        task = toy.task(**{"data__cache_dir": tmp_path / cache, "data__workers": 1} | overrides)
        return prepare.prepare(task, sources.fingerprints(task.config))

    return prepared


@pytest.fixture
def small_shards(monkeypatch):
    monkeypatch.setattr(sources, "_CHUNK_QUESTIONS", 100)


@pytest.fixture
def written(monkeypatch):
    """The numbers of the shards that this process labels."""
    numbers, write_shard = [], labelling._write_shard

    def counted(task, folder, number, chunk):
        numbers.append(number)
        write_shard(task, folder, number, chunk)

    monkeypatch.setattr(labelling, "_write_shard", counted)
    return numbers


def contents(store):
    return {path.name: path.read_bytes() for path in store.folder.glob("[!.]*")}


def test_the_store_follows_content_and_the_dev_slice_ignores_the_seed(toy, store, tmp_path):
    first = store()
    assert store(seed=5, data__train=shutil.copy(toy.train, tmp_path)).folder == first.folder
    assert store(model__max_length=48).folder != first.folder
    assert 20 <= len(first.held_out) <= 70
    both = store(data__train=[toy.train, toy.test], data__dev="none")
    assert both.counts["questions read"] == 840 and not both.held_out
    unlabelled = write(tmp_path / "u.jsonl", [{"question": "q", "passages": ["p"]}])
    with pytest.raises(InputError, match=r"no question to train on.*no reference answer: 1"):
        store(data__train=unlabelled)


def test_workers_write_what_one_process_writes(store, small_shards):
    one, several = store("one"), store("several", data__workers=2)
    assert contents(one) == contents(several) and len(contents(one)) == 3 * 8 + 1
    np.testing.assert_equal(one[one.size - 1], several[one.size - 1])


def test_two_runs_can_prepare_at_once(store, small_shards, toy):
    toy.checkpoint("bert")
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        first, second = pool.map(store, ["shared"] * 2)
    assert contents(first) == contents(store("alone")) and first.counts == second.counts


def test_only_missing_or_damaged_shards_are_made_again(store, small_shards, written):
    first = store()
    before, folder = contents(first), first.folder
    (folder / "00001.array_record").write_bytes(before["00001.array_record"][:-9])
    (folder / "00004.json").write_bytes(before["00004.json"].replace(b"1", b"2"))
    (folder / "00006.array_record").unlink()
    written.clear()
    assert contents(store()) == before and written == [1, 4, 6]
    (folder / "manifest.json").write_text("{")
    assert contents(store()) == before and written == [1, 4, 6]


def test_hosts_share_the_shards(toy, store, small_shards, written, tmp_path):
    task = toy.task(data__cache_dir=tmp_path / "cache", data__workers=1)
    folder = prepare._folder(task, sources.fingerprints(task.config))
    for host in (0, 2):
        prepare._fill(task, folder, host, 3)
    assert written == [0, 3, 6, 2, 5]
    assert store().counts["questions read"] == 800 and written[5:] == [1, 4, 7]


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
    assert len(done) < 7 and table.count("questions read") == 1 and " 28672\n" in table
    assert all(path.stat().st_mtime_ns == time for path, time in done.items())
