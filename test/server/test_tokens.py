"""Callers' tokens stay out of the processes that handle jobs."""

import contextlib
import hashlib
import os
import secrets
import signal
import unittest
from pathlib import Path
from unittest import mock

from serving import SANITIZED, SLEEP, ServerTest, children_of, until


def writable_memory(pid):
    with open(f"/proc/{pid}/mem", "rb", 0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            span, rights = line.split()[:2]
            start, end = (int(address, 16) for address in span.split("-"))
            if rights.startswith("rw"):
                with contextlib.suppress(OSError):  # a process that is starting or ending may have unmapped it
                    yield os.pread(memory.fileno(), end - start, start)


def family_of(pid):
    return [pid, *(member for child in children_of(pid) for member in family_of(child))]


def fragments_of(token):
    """Also as SHA-256 reads it, in big-endian words."""
    swapped = b"".join(token[at : at + 4][::-1] for at in range(0, len(token), 4))
    return [form[at : at + 12] for form in (token, swapped) for at in range(0, len(token) - 11, 4)]


class Tokens(ServerTest):
    def holders(self, fragments):
        """The names of the server's processes, apart from the monitor and fronts, that have one of these in memory."""
        names = set()
        for child in children_of(self.process.pid):
            with contextlib.suppress(FileNotFoundError, ProcessLookupError):  # a used sandbox may be ending
                for pid in family_of(child):
                    name = Path(f"/proc/{pid}/comm").read_text().strip()
                    if any(fragment in region for region in writable_memory(pid) for fragment in fragments):
                        names.add(name)
        return names - {"runtier-front"}

    @unittest.skipIf(SANITIZED, "ASan's shadow memory is too large to search")
    def test_no_worker_has_a_token_in_its_memory(self):
        tokens = [secrets.token_hex(size).encode() for size in (16, 32, 100, 32, 32)]
        *known, wrong, exported = tokens
        callers = [
            {"name": f"c{number}", "token_sha256": hashlib.sha256(token).hexdigest(), "roles": ["job"]}
            for number, token in enumerate(known)
        ]
        first, second, third = ({"Authorization": b"Bearer " + token} for token in known)
        with mock.patch.dict(os.environ, RUNTIER_TOKEN=exported.decode()):
            self.start({"pool": {"size": 1}}, callers=callers, server={"concurrency": 2})
        self.assertEqual(self.call("GET", "/metrics", headers={"Authorization": b"Bearer " + wrong})[0], 401)
        self.assertEqual(self.call("POST", "/v1/sessions", {}, headers=first)[0], 200)
        # The replacements of the processes that fork workers are made after tokens have been seen.
        for spawner in self.named("runtier-spawner"):
            os.kill(spawner, signal.SIGKILL)
            until(lambda old=spawner: len(set(self.named("runtier-spawner")) - {old}) == 2, "its replacement")
        for headers in first, second, third:
            self.addCleanup(self.send("POST", "/v1/run", SLEEP, headers=headers).close)
        until(lambda: self.metric("queued") and len(self.audit("decision")) == 2, "two jobs, and one that waits")
        self.await_pools()

        self.assertIn("runtier-worker", self.holders([callers[0]["token_sha256"].encode()]), "the search finds nothing")
        self.assertEqual(self.holders([fragment for token in tokens for fragment in fragments_of(token)]), set())
