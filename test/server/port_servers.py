"""Runs in a session: a web server on port 8000, another on 8001 of ::1 alone, and plain TCP on 9000."""

import contextlib
import hashlib
import http.server
import json
import os
import queue
import socket
import socketserver
import struct
import threading
import urllib.parse

next_event = threading.Semaphore(0)
heard = queue.Queue()


class Web(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def pieces(self):
        left = int(self.headers.get("Content-Length", 0))
        while left and (piece := self.rfile.read(min(left, 65536))):
            left -= len(piece)
            yield piece
        while self.headers["Transfer-Encoding"] and (size := int(self.rfile.readline(), 16)):
            yield self.rfile.read(size + 2)[:-2]

    def answer(self, body, status=200):
        self.wfile.write(b"HTTP/1.1 %d X\r\nContent-Length: %d\r\n\r\n" % (status, len(body)) + body)

    def do_GET(self):
        path, _, query = self.path.partition("?")
        with contextlib.suppress(ConnectionError):
            getattr(self, path.strip("/"), self.describe)(urllib.parse.unquote_to_bytes(query))

    do_POST = do_PUT = do_HEAD = do_PROPFIND = do_GET

    def describe(self, _):
        digest = hashlib.sha256()
        for piece in self.pieces():
            digest.update(piece)
        seen = {"line": self.requestline, "headers": dict(self.headers), "sha256": digest.hexdigest()}
        self.answer(json.dumps(seen).encode())

    def say(self, query):
        self.wfile.write(query)

    def secret(self, _):
        self.answer(f"key={os.environ['KEY']}.".encode())

    def zeros(self, query):
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        for _ in range(int(query)):
            self.wfile.write(bytes(1 << 20))

    def echo(self, _):
        self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
        for piece in self.pieces():
            self.wfile.write(piece)

    def refuse(self, _):
        self.answer(b"too much", 413)

    def events(self, _):
        self.wfile.write(b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\ndata: 1\n\n")
        next_event.acquire()
        self.wfile.write(b"data: 2\n\n")

    def release(self, _):
        next_event.release()
        self.answer(b"")

    def heard(self, _):
        self.answer(heard.get().encode())

    def websocket(self, _):
        self.wfile.write(b"HTTP/1.1 101 X\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSet-Cookie: a=b\r\n")
        self.wfile.write(b"Sec-WebSocket-Accept: %s\r\n\r\nhello" % self.headers["Sec-WebSocket-Key"].encode())
        while (piece := self.rfile.read1()) not in (b"", b"bye"):
            self.wfile.write(piece.upper())
        self.wfile.write(b"end")
        self.close_connection = True


class Plain(socketserver.BaseRequestHandler):
    """The first byte says what to do: echo, collect (with h, after a half-close), or reset."""

    def handle(self):
        peer = self.request
        with contextlib.suppress(ConnectionError):
            order = peer.recv(1)
            if order == b"e":
                while piece := peer.recv(65536):
                    peer.sendall(piece)
                peer.sendall(b"end")
            elif order in (b"h", b"c"):
                if order == b"h":
                    peer.shutdown(socket.SHUT_WR)
                heard.put(hashlib.file_digest(peer.makefile("rb"), "sha256").hexdigest())
            elif order == b"r":
                peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                peer.close()


class Server(socketserver.ThreadingTCPServer):
    request_queue_size = 256


class Server6(Server):
    address_family = socket.AF_INET6


# It accepts nothing, so it reads nothing either.
deaf = socket.create_server(("127.0.0.1", 9001), backlog=256)
servers = Server(("127.0.0.1", 8000), Web), Server6(("::1", 8001), Web), Server(("0.0.0.0", 9000), Plain)
if os.fork() == 0:
    for server in servers:
        threading.Thread(target=server.serve_forever, args=[None]).start()
