"""Stands between the runner and a real API server, on loopback, and stages its faults."""

import base64
import contextlib
import json
import socket
import ssl
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import urllib3


class FaultyProxy:
    def __init__(self, cluster):
        """`cluster` is a kubeconfig's entry for the real server."""
        authority = base64.b64decode(cluster["certificate-authority-data"]).decode()
        trust = ssl.create_default_context(cadata=authority)
        self.upstream = urllib3.PoolManager(ssl_context=trust, retries=False, maxsize=16)
        self.real_server = cluster["server"]
        self.staged = Counter()
        self.expired_tokens = set()
        self.calls = Counter()
        self.connections = set()
        self.warming_up = False
        self.port = 0

    def __enter__(self):
        self.server = ThreadingHTTPServer(("127.0.0.1", self.port), Handler)
        self.server.proxy, self.port = self, self.server.server_port
        self.server.handle_error = lambda *_: None  # connections are broken on purpose
        threading.Thread(target=self.server.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.server.shutdown()
        self.server.server_close()
        for connection in list(self.connections):
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def restart(self, seconds):
        """As a server does: every connection breaks, none is taken, and at first no role holds."""
        self.__exit__()
        time.sleep(seconds)
        self.staged["restart"] += 1
        self.warming_up = True
        self.__enter__()

    def fault(self, method, path, token):
        """Each kind of call meets a 429 and a 5xx, and then the faults of its own kind."""
        kind = "watch" if "watch=" in path else path.partition("?")[0].rpartition("/")[2]
        if token in self.expired_tokens:
            return "401"
        if self.warming_up and kind == "pods":
            self.warming_up = False
            return "403"
        faults = ["429", "503" if method == "GET" else "500"]
        if method == "DELETE" or (method == "POST" and kind in ("jobs", "services", "configmaps")):
            faults += ["answer lost"]
        elif kind == "watch":
            faults += ["410", "410 in the stream"]
        elif kind == "log":
            faults += ["log cut", "log ends in mid-line"] * 2
        self.calls[method, kind] += 1
        return dict(enumerate(faults, 1)).get(self.calls[method, kind])


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        self.server.proxy.connections.add(self.connection)
        try:
            super().handle()
        finally:
            self.server.proxy.connections.discard(self.connection)

    def log_message(self, *_):
        pass

    def relay(self):
        proxy = self.server.proxy
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        token = self.headers["Authorization"].removeprefix("Bearer ")
        fault = proxy.fault(self.command, self.path, token) or ""
        if fault[:3].isdecimal():
            proxy.staged[fault] += 1
            return self.refuse(int(fault[:3]), in_stream=not fault.isdecimal())
        headers = {name: self.headers[name] for name in ("Authorization", "Content-Type", "Accept")}
        url = proxy.real_server + self.path
        answer = proxy.upstream.request(
            self.command, url, body=body or None, headers=headers, preload_content=False
        )
        with contextlib.closing(answer):
            if fault == "answer lost":
                proxy.staged[fault] += 1
                self.close_connection = True
                return
            self.begin(answer.status)
            for chunk in answer.stream():
                if fault and (record := chunk.rfind(b"@mp")) >= 0:
                    proxy.staged[fault] += 1
                    self.send(chunk[: record + 40])
                    self.close_connection = fault == "log cut"
                    break
                self.send(chunk)
        if not self.close_connection:
            self.send(b"")

    do_GET = do_POST = do_DELETE = relay

    def refuse(self, code, in_stream):
        status = {"kind": "Status", "code": code, "message": f"a staged {code}"}
        self.begin(200 if in_stream else code)
        answer = {"type": "ERROR", "object": status} if in_stream else status
        self.send(json.dumps(answer).encode() + b"\n")
        self.send(b"")

    def begin(self, code):
        self.send_response(code)
        self.send_header("Transfer-Encoding", "chunked")
        if code == 429:
            self.send_header("Retry-After", "1")
        self.end_headers()

    def send(self, chunk):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(chunk), chunk))
