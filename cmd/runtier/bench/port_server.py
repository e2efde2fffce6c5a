"""Two minimal web servers. That on 8001 answers with the nanoseconds that a request to 8000 takes from inside."""

import os
import socket
import time

REQUESTS = 50


def time_requests(address: tuple[str, int]) -> int:
    began = time.monotonic_ns()
    for _ in range(REQUESTS):
        with socket.socket() as peer:
            peer.connect(address)
            peer.sendall(b"GET / HTTP/1.1\r\n\r\n")
            peer.recv(4096)
    return (time.monotonic_ns() - began) // REQUESTS


def serve(listener: socket.socket, times_requests: bool) -> None:
    while True:
        peer, _ = listener.accept()
        with peer:
            peer.recv(4096)
            body = b"%d" % time_requests(("127.0.0.1", 8000)) if times_requests else b"ok"
            peer.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))


for port in 8000, 8001:
    bound = socket.create_server(("127.0.0.1", port))
    if os.fork() == 0:
        serve(bound, port == 8001)
