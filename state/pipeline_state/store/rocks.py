"""A disk in RocksDB."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from rocksdict import (
    BlockBasedIndexType,
    BlockBasedOptions,
    Cache,
    DBCompressionType,
    Options,
    Rdict,
    ReadOptions,
    WriteBatch,
)

from pipeline_state.store.disk import Change, DiskFailure

MEBIBYTE = 1024 * 1024
_BLOCK_CACHE_BYTES = 16 * MEBIBYTE
_BLOCK_CACHE = Cache(_BLOCK_CACHE_BYTES)  # one for the process, so that memory does not grow with shards
_LEAST_SHRUNK_BYTES = MEBIBYTE // 4  # so that a trickle does not make a file every few seconds
_BACKGROUND_WORK = ("rocksdb.num-immutable-mem-table", "rocksdb.num-running-compactions")


class RocksDisk:
    # rocksdict raises plain `Exception`, hence the broad handlers.

    def __init__(self, path: Path) -> None:
        self._written_bytes = 0  # since it last shrank
        self._has_filled_cache = True  # opening it reads indexes and filters, and may flush and compact
        try:
            self._db: Any = Rdict(str(path), _options())
        except Exception as error:
            raise DiskFailure(f"cannot open {path}: {error}") from error

    def get(self, key: bytes) -> bytes | None:
        try:
            value: bytes | None = self._db.get(key)
        except Exception as error:
            raise DiskFailure(f"cannot read the store: {error}") from error
        return value

    def get_many(self, keys: list[bytes]) -> list[bytes | None]:
        try:
            values: list[bytes | None] = self._db.get(keys)
        except Exception as error:
            raise DiskFailure(f"cannot read the store: {error}") from error
        return values

    def scan(self, start: bytes, stop: bytes) -> Iterator[tuple[bytes, bytes]]:
        # The bound keeps a seek from crossing deleted keys beyond it. The iterator does not own
        # the bound, so `options` must live as long as this generator does.
        options = ReadOptions()
        options.set_iterate_upper_bound(stop)
        try:
            cursor = self._db.iter(options)
            cursor.seek(start)
            while cursor.valid():
                yield cursor.key(), cursor.value()
                cursor.next()
            cursor.status()
        except Exception as error:
            raise DiskFailure(f"cannot scan the store: {error}") from error

    def keys_backwards(self, start: bytes, stop: bytes) -> Iterator[bytes]:
        # rocksdict's `set_iterate_lower_bound` sets the upper one. Ending at the first key serves as well.
        options = ReadOptions()
        options.set_iterate_upper_bound(stop)
        try:
            cursor = self._db.iter(options)
            cursor.seek(start)
            if cursor.valid():
                first = cursor.key()
                cursor.seek_to_last()
                while cursor.valid() and (key := cursor.key()) != first:
                    yield key
                    cursor.prev()
                cursor.status()
                yield first
            cursor.status()
        except Exception as error:
            raise DiskFailure(f"cannot scan the store: {error}") from error

    def write(self, changes: Iterable[Change]) -> None:
        batch = WriteBatch(raw_mode=True)
        put, delete = batch.put, batch.delete
        for key, value in changes:
            if value is None:
                delete(key)
            else:
                put(key, value)
        self._written_bytes += batch.size_in_bytes()
        try:
            self._db.write(batch)
        except Exception as error:
            raise DiskFailure(f"cannot write the store: {error}") from error

    def shrink(self) -> None:
        """Flushes the write buffer. A later call empties the cache, which flushing and compacting fill."""
        try:
            if self._written_bytes >= _LEAST_SHRUNK_BYTES:
                self._written_bytes, self._has_filled_cache = 0, True
                self._db.flush(wait=False)
            elif self._has_filled_cache and not any(map(self._db.property_int_value, _BACKGROUND_WORK)):
                self._has_filled_cache = False  # only once, since busy shards share the cache
                _BLOCK_CACHE.set_capacity(0)
                _BLOCK_CACHE.set_capacity(_BLOCK_CACHE_BYTES)
        except Exception as error:
            raise DiskFailure(f"cannot write the store: {error}") from error

    def close(self) -> None:
        try:
            self._db.close()
        except Exception as error:
            raise DiskFailure(f"cannot close the store: {error}") from error


def _options() -> Options:
    tables = BlockBasedOptions()
    tables.set_block_cache(_BLOCK_CACHE)
    tables.set_bloom_filter(10, False)  # every enqueue looks for an id that is almost never there
    # Indexes and filters grow with the keys. In parts, and in the cache, only those in use take memory.
    tables.set_index_type(BlockBasedIndexType.two_level_index_search())
    tables.set_partition_filters(True)
    tables.set_cache_index_and_filter_blocks(True)
    options = Options(raw_mode=True)
    options.create_if_missing(True)
    options.set_block_based_table_factory(tables)
    options.set_write_buffer_size(16 * MEBIBYTE)
    options.set_arena_block_size(MEBIBYTE // 16)  # or an idle shard takes a mebibyte for its checkpoints
    options.set_memtable_prefix_bloom_ratio(0.05)
    options.set_memtable_whole_key_filtering(True)
    options.set_compression_type(DBCompressionType.lz4())
    # Nearly every key is deleted soon, and a scan pays for each deleted key until it is compacted away.
    options.add_compact_on_deletion_collector_factory(0, 0, 0.5)
    options.set_max_open_files(32)
    # By default both of these grow with every flush for as long as the store is open.
    options.set_max_manifest_file_size(MEBIBYTE)
    options.set_max_log_file_size(MEBIBYTE // 4)
    options.set_keep_log_file_num(2)
    return options
