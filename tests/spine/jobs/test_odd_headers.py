"""A header whose name is not UTF-8. Clients in C can send one, but here it takes a raw request."""

import json
import socket
import struct

from tests.spine.wire import PATIENCE_SECONDS


def crc32c(data):
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0x82F63B78 if crc & 1 else 0)
    return crc ^ 0xFFFFFFFF


def sized(data):
    """Behind its length, as a varint of two bytes."""
    return bytes([(len(data) * 2) & 0x7F | 0x80, len(data) >> 6]) + data


def produce_request(topic, partition, value, header_name):
    """Version 3, with one record that has no key and one header."""
    record = b"\0\0\0\x01" + sized(value) + b"\x02" + sized(header_name) + sized(b"value")
    checked = struct.pack(">hiqqqhii", 0, 0, 0, 0, -1, -1, -1, 1) + sized(record)
    batch = struct.pack(">qiibI", 0, len(checked) + 9, -1, 2, crc32c(checked)) + checked
    head = struct.pack(">hhihhhiih", 0, 3, 1, -1, -1, -1, 30_000, 1, len(topic))
    request = head + topic.encode() + struct.pack(">iii", 1, partition, len(batch)) + batch
    return struct.pack(">i", len(request)) + request


def test_a_header_name_that_is_not_text_costs_neither_the_job_nor_the_processor(app, settings, queue, wire):
    # Python reports the library's error differently once it has optimised the code that reads.
    wire.send(wire.home(queue), *[{"type": "any", "queue": queue}] * 200)
    value = json.dumps({"type": "any", "queue": queue, "id": "odd"}).encode()
    host, port = settings.bootstrap_servers.split(":")
    with socket.create_connection((host, int(port)), PATIENCE_SECONDS) as broker:
        broker.sendall(produce_request(wire.topics.enqueue, wire.home(queue), value, b"\xff\xfe"))
        assert broker.recv(1024)
    assert app.handle(queue, "odd").status(PATIENCE_SECONDS).state == "ready"
