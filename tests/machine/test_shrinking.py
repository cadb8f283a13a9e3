"""A shard that has fallen quiet frees what only made it faster."""

from contextlib import closing

from pipeline.testing.shard import LocalShard
from pipeline_state.records.commands import Enqueue, EnqueueMany
from pipeline_state.store.rocks import MEBIBYTE, RocksDisk
from tests.support import wait_until


def test_a_shard_keeps_its_decoded_records_only_while_it_is_busy():
    shard, kept = LocalShard(0), []
    for jobs in (600, 600, 1):
        shard.now += 2_000
        shard.step(EnqueueMany([Enqueue(type="work")] * jobs))
        kept.append(len(shard.state.store._recent))
    assert [count > 600 for count in kept] == [True, True, False]
    assert shard.state.queues["default"].counts["ready"] == 1201


def test_rocksdb_empties_its_write_buffer_unless_that_holds_little(tmp_path):
    with closing(RocksDisk(tmp_path)) as disk:
        buffered = []
        for size in (100, MEBIBYTE):
            disk.write([(b"key", bytes(size))])
            disk.shrink()
            buffered.append(disk._db.property_int_value("rocksdb.num-entries-active-mem-table"))
        assert (buffered, disk.get(b"key")) == ([1, 0], bytes(MEBIBYTE))


def test_rocksdb_empties_the_cache_that_its_flush_filled_and_then_leaves_it_to_others(tmp_path):
    with closing(RocksDisk(tmp_path)) as disk:

        def shrink_and_measure():
            disk.shrink()
            return disk._db.property_int_value("rocksdb.block-cache-usage")

        disk.shrink()
        keys = [b"%020d" % number for number in range(100_000)]
        disk.write((key, b"") for key in keys)
        disk.shrink()
        disk._db.flush()
        assert disk._db.property_int_value("rocksdb.block-cache-usage") > 100_000  # its filters
        wait_until(lambda: shrink_and_measure() < 50_000, "the cache to be emptied")
        assert disk.get_many(keys) == [b""] * len(keys)
        assert shrink_and_measure() > 100_000
