import socket
from contextlib import ExitStack, closing

import pytest

from faults.chaos.proxy import Proxy

QUIET_SECONDS = 0.2


def request_from(client_id):
    return bytes(12) + len(client_id).to_bytes(2) + client_id.encode()


@pytest.fixture
def proxy():
    with closing(Proxy()) as made:
        yield made


@pytest.fixture
def connect(proxy):
    """Gives both ends of a connection through the proxy."""
    with ExitStack() as cleanup:
        listener = cleanup.enter_context(socket.create_server(("127.0.0.1", 0)))
        port = proxy.forward("broker", listener.getsockname()[1])

        def connected(client_id):
            client = cleanup.enter_context(socket.create_connection(("127.0.0.1", port)))
            client.sendall(request_from(client_id))
            broker = cleanup.enter_context(listener.accept()[0])
            assert broker.recv(100) == request_from(client_id)
            return client, broker

        yield connected


def passes(sender, receiver, timeout_seconds=30):
    sender.sendall(b"x")
    receiver.settimeout(timeout_seconds)
    try:
        return receiver.recv(1) == b"x"
    except TimeoutError:
        return False


def test_a_silent_cut_holds_back_one_client_until_it_heals(proxy, connect):
    (client, broker), other = connect("one"), connect("two")
    with proxy.cutting("one", "silent"):
        assert not passes(client, broker, QUIET_SECONDS)
        assert passes(*other)
    broker.settimeout(30)
    assert broker.recv(1) == b"x"


def test_a_deaf_client_is_heard_and_not_answered(proxy, connect):
    client, broker = connect("one")
    with proxy.cutting("one", "deaf"):
        assert passes(client, broker)
        assert not passes(broker, client, QUIET_SECONDS)


def test_a_reset_of_a_broker_closes_both_ends(proxy, connect):
    client, broker = connect("one")
    with proxy.cutting("broker", "reset"):
        client.sendall(b"x")
        assert (broker.recv(1), client.recv(1)) == (b"", b"")
