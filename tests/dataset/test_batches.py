import collections

import numpy as np
import pytest

from msmrc_jax import Example
from msmrc_jax.dataset.batches import BatchPlan
from msmrc_jax.dataset.packing import Unit, pack
from msmrc_jax.dataset.store import Shard, Store, write_shard

pytestmark = pytest.mark.smoke


def questions(count, rows=(1, 4), targets=False):
    """Every token of a row is that row's own number, so that it can be found in a batch."""
    rng, made = np.random.default_rng(0), []
    for index in range(count):
        lengths = rng.integers(40, 170, rng.integers(*rows))
        question = [
            {"tokens": np.full(n, 10 * index + row + 1), "weight": np.array(0.5)}
            for row, n in enumerate(lengths)
        ]
        if targets:
            question[0]["target_tokens"] = np.full(rng.integers(1, 40), index + 1)
        made.append(question)
    return made


def store_of(folder, made):
    shards = [Shard(made[i : i + 100], [], collections.Counter()) for i in range(0, len(made), 100)]
    for number, shard in enumerate(shards):
        write_shard(folder, number, shard)
    return Store.seal(folder, len(shards))


@pytest.mark.parametrize(("rows", "targets"), [((1, 4), False), ((1, 2), True), ((1, 6), True)])
def test_an_epoch_holds_every_row_once_and_whole(tmp_path, rows, targets):
    made = questions(205, rows, targets)
    plan = BatchPlan(store_of(tmp_path, made), batch_size=16, seed=0, shards=2)
    found, slots = [], 0
    for step, batch in enumerate(plan.batches(range(plan.steps_per_epoch))):
        assert len(set((batch["tokens"][batch["segments"] > 0] - 1) // 10)) == (16, 13)[step == 12]
        assert plan.layout(step).shape.groups % 2 == 0
        slots += batch["weight"].sum() * 2
        for line, segments in enumerate(batch["segments"]):
            for segment in set(segments) - {0}:
                (where,) = np.nonzero(segments == segment)
                assert batch["positions"][line, where].tolist() == list(range(len(where)))
                assert batch["first_tokens"][line, segment - 1] == where[0]
                found.append(batch["tokens"][line, where].tolist())
        if targets:
            memory, owners = (
                batch[k].reshape(plan.layout(step).shape.groups, -1) for k in ("tokens", "owners")
            )
            has_target = batch["target_owners"] > 0
            targets = zip(
                has_target.nonzero()[0],
                batch["target_owners"][has_target],
                batch["target_tokens"][has_target],
                strict=True,
            )
            for group, owner, number in set(targets):
                seen = memory[group, owners[group] == owner]
                tokens = np.concatenate([row["tokens"] for row in made[number - 1]])
                assert np.array_equal(np.sort(seen), np.sort(tokens))
    expected = [row["tokens"].tolist() for question in made for row in question]
    assert sorted(found) == sorted(expected) and slots == len(expected)


def test_a_batch_depends_only_on_seed_and_step(tmp_path):
    store = store_of(tmp_path, questions(100))
    streamed = list(BatchPlan(store, 8, seed=1).batches(range(30)))
    np.testing.assert_equal(BatchPlan(store, 8, seed=1).batch(27), streamed[27])
    orders = [BatchPlan(store, 8, seed).questions(step) for seed, step in [(1, 0), (2, 0), (1, 13)]]
    assert len({tuple(sorted(order)) for order in orders}) == 3


def test_hosts_fill_their_own_slices_of_one_batch(tmp_path):
    plan = BatchPlan(store_of(tmp_path, questions(50)), 8, seed=0, shards=2)
    first = plan.batch(3, lambda groups: range(groups // 2))
    second = plan.batch(3, lambda groups: range(groups // 2, groups))
    assert not first["tokens"][len(first["tokens"]) // 2 :].any()
    np.testing.assert_equal({name: first[name] + second[name] for name in first}, plan.batch(3))


@pytest.mark.parametrize(("rows", "least"), [((1, 3), 0.8), ((1, 6), 0.75)])
def test_questions_of_several_fused_passages_share_groups(tmp_path, rows, least):
    plan = BatchPlan(store_of(tmp_path, questions(500, rows, targets=True)), 16, seed=0)
    assert np.mean([(batch["segments"] > 0).mean() for batch in plan.batches(range(30))]) > least


def test_little_padding_in_few_shapes(tmp_path):
    plan = BatchPlan(store_of(tmp_path, questions(1000, (1, 2))), 16, seed=0)
    batches = list(plan.batches(range(60)))
    assert np.mean([(batch["segments"] > 0).mean() for batch in batches]) > 0.88
    assert len({batch["tokens"].shape for batch in batches}) <= 3


@pytest.mark.parametrize("multiple", [64, 128])
@pytest.mark.parametrize(("rows", "targets"), [((1, 4), False), ((1, 2), True), ((1, 6), True)])
def test_an_accelerator_gets_few_shapes_of_its_own_lengths(tmp_path, multiple, rows, targets):
    made = questions(805, rows, targets)
    # Rare long rows, which the trial batches don't hold, and many very short ones.
    late = BatchPlan(store_of(tmp_path / "first", made), 8, seed=0).questions(90)[0]
    made[late][0]["tokens"] = np.ones(700, int)
    for question in made[::3]:
        question[-1]["tokens"] = question[-1]["tokens"][: 700 if question is made[late] else 3]
    plan = BatchPlan(
        store_of(tmp_path, made),
        8,
        seed=0,
        shards=2,
        length_multiple=multiple,
        few_shapes=multiple > 16,
    )
    layouts = [plan.layout(step) for step in range(plan.steps_per_epoch)]
    shapes = {layout.shape for layout in layouts}
    # Fused questions can outgrow the usual shape in one more way: its depth.
    most = 4 if targets and rows[1] > 2 else 3
    assert len(shapes) <= most and max(shape.length for shape in shapes) >= 700
    for shape, places, _ in layouts:
        assert shape.length % multiple == 0 and shape.groups % 2 == 0
        assert all(place.group < shape.groups and place.level < shape.depth for place in places)


def test_a_packed_row_holds_one_sequence_for_each_16_tokens_at_most():
    places = pack([Unit((2,))] * 50, length=128, target_length=0)
    assert max(collections.Counter(place.group for place in places).values()) == 8


@pytest.mark.parametrize("name", ["00000.array_record", "00000.json", "manifest.json"])
def test_a_store_opens_unless_damaged(tmp_path, name):
    held = [Example("q", ["text"], ["te"], id=1, selected=[True], gold_spans=[(0, 0, 2)])]
    write_shard(tmp_path, 0, Shard(questions(3), held, collections.Counter(read=4)))
    assert Store.open(tmp_path) is None and Store.seal(tmp_path, 2) is None
    Store.seal(tmp_path, 1)
    store = Store.open(tmp_path)
    np.testing.assert_equal(store[2], questions(3)[2])
    assert store.held_out == held and store.counts["read"] == 4
    (tmp_path / name).write_bytes((tmp_path / name).read_bytes()[:-9])
    assert Store.open(tmp_path) is None
