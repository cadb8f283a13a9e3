"""A proxy in front of the tests' registry, for outages, TLS and passwords."""

import threading
from base64 import b64encode
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import requests


class Relay(ThreadingHTTPServer):
    def __init__(self, registry_url, *, tls=None, user_info=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        if tls is not None:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.registry_url = registry_url
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.server_port}"
        self.authorization = user_info and f"Basic {b64encode(user_info.encode()).decode()}"
        self.fault = None
        self.recovered = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_exception):
        self.shutdown()
        self.server_close()

    @contextmanager
    def outage(self, fault="hang up"):
        """`fault` is "hang up", "freeze" or an HTTP status."""
        self.recovered.clear()
        self.fault = fault
        try:
            yield
        finally:
            self.fault = None
            self.recovered.set()


class _Handler(BaseHTTPRequestHandler):
    def relay(self):
        relay, fault = self.server, self.server.fault
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if fault == "freeze":
            relay.recovered.wait()
        elif isinstance(fault, int):
            self.answer(fault, b"<html>This is not the registry.</html>")
        elif relay.authorization not in (None, self.headers.get("Authorization")):
            self.answer(401, b'{"error_code": 401, "message": "Unauthorized"}')
        elif fault is None:
            headers = {"Content-Type": "application/vnd.schemaregistry.v1+json"}
            url = relay.registry_url + self.path
            response = requests.request(self.command, url, data=body, headers=headers, timeout=60)
            self.answer(response.status_code, response.content)

    do_GET = do_POST = do_PUT = relay  # noqa: N815

    def answer(self, status, body):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_arguments):
        """Requests are of no interest."""
