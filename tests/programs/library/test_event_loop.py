"""The example that drives many calls from libuv."""
import itertools
import re
import socket
import socketserver
import struct
import subprocess
import threading
from contextlib import contextmanager

import pytest
from support import BUILD

ASK_MANY = BUILD / "examples/ask_many"
RESET_ON_CLOSE = struct.pack("ii", 1, 0)


@contextmanager
def greeting_service(resets, hangs):
    """Resets its first connections, leaves the next ones unanswered, and greets the rest."""
    numbers = itertools.count()

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            number = next(numbers)
            if number < resets:
                self.request.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, RESET_ON_CLOSE)
                self.request.close()
            elif number < resets + hangs:
                self.request.recv(1)
            else:
                self.request.sendall(b"hello\n")

    class Server(socketserver.ThreadingTCPServer):
        request_queue_size = 512

    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server.server_address[1]
        server.shutdown()


def ask_many(*arguments):
    command = [ASK_MANY, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=60)


def test_many_calls_in_one_loop_heal_resets_and_timeouts():
    with greeting_service(resets=60, hangs=5) as port:
        done = ask_many(port, 200)
    attempts = [int(count) for count in re.findall(r"(?m)^succeeded after (\d+)", done.stdout)]
    assert (done.returncode, len(attempts), done.stderr) == (0, 200, "")
    assert sum(attempts) >= 200 + 60 + 5


@pytest.mark.parametrize("arguments", [[], [80, 0], [80, 501], ["http", 1], [70000, 1]])
def test_a_bad_port_or_count_is_refused(arguments):
    done = ask_many(*arguments)
    assert (done.returncode, done.stdout) == (2, "") and "PORT COUNT" in done.stderr
