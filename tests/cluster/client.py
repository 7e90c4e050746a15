"""usage: client.py URI

A host that keeps a LUN busy, and reconnects when its connection breaks. It reads each block before
it writes it, so that no later write hides a lost one, and exits with 1 at the first that holds
anything but its last answered write or the one sent since. An error from the server ends it too.

Each line of its input is answered with the longest gap between the server's answers since the last,
in seconds:

    progress  once further writes have been answered
    flush     once a flush has
    sweep     once every block has been read and checked
"""
import contextlib
import random
import select
import struct
import sys
import time

import nbd

BLOCK_BYTES, DEPTH, PROGRESS_WRITES, RETRY_SECONDS, HANDSHAKE_SECONDS = 4096, 8, 200, 0.05, 10


def content(block, version):
    return struct.pack("<QQ", block if version else 0, version) * (BLOCK_BYTES // 16)


class Client:
    def __init__(self, uri):
        self.uri, self.longest_gap, self.writes = uri, 0, 0
        self.connect()
        self.answered = [0] * (self.nbd.get_size() // BLOCK_BYTES)
        self.sent = self.answered.copy()
        self.last_answer = time.monotonic()

    def try_to_connect(self):
        """A connection that is being made as the address moves is in no list, so nothing but the
        client's own timer ends it."""
        self.nbd = nbd.NBD()
        deadline = time.monotonic() + HANDSHAKE_SECONDS
        with contextlib.suppress(nbd.Error):
            self.nbd.aio_connect_uri(self.uri)
            while self.nbd.aio_is_connecting() and time.monotonic() < deadline:
                self.nbd.poll(100)
        return self.nbd.aio_is_ready()

    def connect(self):
        self.requests = {}  # By block: the cookie, and the buffer of a read.
        while not self.try_to_connect():
            time.sleep(RETRY_SECONDS)

    def read(self, block):
        buffer = nbd.Buffer(BLOCK_BYTES)
        self.requests[block] = self.nbd.aio_pread(buffer, block * BLOCK_BYTES), buffer

    def write(self, block):
        self.sent[block] += 1
        data = nbd.Buffer.from_bytearray(bytearray(content(block, self.sent[block])))
        self.requests[block] = self.nbd.aio_pwrite(data, block * BLOCK_BYTES), None

    def check(self, block, data):
        version = struct.unpack_from("<Q", data, 8)[0]
        if data != content(block, version):
            sys.exit(f"Block {block} holds what was never written to it.")
        if not self.answered[block] <= version <= self.sent[block]:
            sys.exit(f"Block {block} holds version {version}, and not one from "
                     f"{self.answered[block]} to {self.sent[block]}.")
        self.answered[block] = version

    def collect(self):
        """Waits for answers, and returns the blocks that were read."""
        if self.nbd.aio_in_flight() == len(self.requests):
            self.nbd.poll(100)
        blocks = []
        for block, (cookie, buffer) in list(self.requests.items()):
            if not self.nbd.aio_command_completed(cookie):
                continue
            del self.requests[block]
            now = time.monotonic()
            self.longest_gap, self.last_answer = max(self.longest_gap, now - self.last_answer), now
            if buffer is None:
                self.answered[block] = self.sent[block]
                self.writes += 1
            else:
                self.check(block, bytes(buffer.to_bytearray()))
                blocks.append(block)
        return blocks

    def persist(self, work):
        """Starts the work again on a new connection for as long as that breaks."""
        while True:
            try:
                return work()
            except nbd.Error:
                if not (self.nbd.aio_is_dead() or self.nbd.aio_is_closed()):
                    raise
                self.connect()

    def step(self):
        while len(self.requests) < DEPTH:
            if (block := random.randrange(len(self.sent))) not in self.requests:
                self.read(block)
        for block in self.collect():
            self.write(block)

    def drain(self):
        while self.requests:
            self.collect()

    def progress(self):
        goal = self.writes + PROGRESS_WRITES
        while self.writes < goal:
            self.step()

    def flush(self):
        self.drain()
        self.nbd.flush()

    def sweep(self):
        self.drain()
        for first in range(0, len(self.sent), 64):
            data = self.nbd.pread(64 * BLOCK_BYTES, first * BLOCK_BYTES)
            for i in range(64):
                self.check(first + i, data[i * BLOCK_BYTES:(i + 1) * BLOCK_BYTES])
        self.last_answer = time.monotonic()


def main():
    client = Client(sys.argv[1])
    while True:
        client.persist(client.step)
        if not select.select([sys.stdin], [], [], 0)[0]:
            continue
        if not (command := sys.stdin.readline().strip()):
            return
        client.persist(getattr(client, command))
        print(client.longest_gap, flush=True)
        client.longest_gap = 0


main()
