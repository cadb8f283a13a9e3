"""Records that will be asked for are read from the disk together, which changes no answer."""

from contextlib import closing

from msgspec.msgpack import Decoder

from pipeline_state.store.disk import MemoryDisk
from pipeline_state.store.rocks import RocksDisk
from pipeline_state.store.store import Store
from tests.rules.driver import Shard

NUMBER = Decoder(int)


def test_a_record_that_was_read_ahead_gives_way_to_a_change_before_and_after_the_flush(tmp_path):
    with closing(RocksDisk(tmp_path)) as disk:
        disk.write([(b"changed", b"\x01"), (b"deleted", b"\x02"), (b"kept", b"\x03")])
        store, names = Store(disk), (b"added", b"changed", b"deleted", b"kept", b"missing")
        store.read_ahead(iter(names))
        store.put_all([(b"added", 4), (b"changed", 5), (b"deleted", None)])
        before = [store.peek(name, NUMBER) for name in names]
        store.flush(store.changes())
        assert before == [store.peek(name, NUMBER) for name in names] == [4, 5, None, 3, None]


def test_a_backlog_that_is_only_on_disk_is_offered_with_few_single_reads(monkeypatch):
    shard, ids, reads = Shard(), [f"job-{number:03}" for number in range(300)], []
    shard.enqueue_all(ids)
    shard.fail_over()
    monkeypatch.setattr(MemoryDisk, "get_many", lambda disk, keys: list(map(disk.values.get, keys)))
    monkeypatch.setattr(MemoryDisk, "get", lambda disk, key: reads.append(key) or disk.values.get(key))
    assert shard.worker(slots=300).take() == ids
    assert sum(b"job-" in key for key in reads) < 10
