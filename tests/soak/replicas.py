"""The processes of the soak's upstream."""
import subprocess
import sys

import service
from servers import await_port, free_port

# The proxies have a service for each, and a replica has a port for each.
PROTOCOLS = ("http1", "http2", "grpc")
killed_pids = set()


class Replica:
    """Keeps its ports through each death."""

    def __init__(self, record):
        self.record, self.ports = record, {protocol: free_port() for protocol in PROTOCOLS}
        self.start()

    def start(self):
        command = [sys.executable, service.__file__, self.record, *map(str, self.ports.values())]
        self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL)
        killed_pids.discard(self.process.pid)
        for port in self.ports.values():
            await_port(port, self.process)

    def kill(self):
        assert self.process.poll() is None, "a replica has ended by itself"
        killed_pids.add(self.process.pid)
        self.process.kill()
        self.process.wait()
