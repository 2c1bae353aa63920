"""Places 200 orders over a bad network, first directly and then through again-proxy.

Usage: shop.py PATH_OF_AGAIN_PROXY
"""
import random
import subprocess
import sys
import tempfile
import threading
from collections import Counter
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

ORDERS = 200
booked: Counter[bytes] = Counter()


class OrderService(BaseHTTPRequestHandler):
    """It knows nothing of keys, and turns one request in five away."""

    chance = random.Random(1)

    def do_POST(self) -> None:
        order = self.rfile.read(int(self.headers["Content-Length"]))
        is_busy = self.chance.random() < 0.2
        booked[order] += not is_busy
        self.send_response(503 if is_busy else 201)
        if is_busy:  # this says that nothing was done, which a bare 503 does not
            self.send_header("Retry-After", "1")
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, format: str, *arguments: object) -> None:
        pass


def place(order: str, port: int, network: random.Random) -> None:
    """Tries until it hears of success. One reply in four never reaches it."""
    for _ in range(30):
        connection = HTTPConnection("127.0.0.1", port, timeout=30)
        connection.request("POST", "/orders", order, {"Idempotency-Key": order})
        status = connection.getresponse().status
        connection.close()
        if network.random() >= 0.25 and status == 201:
            return
    sys.exit(f"{order} was never confirmed")


def place_all(how: str, port: int) -> int:
    booked.clear()
    network = random.Random(2)
    for number in range(ORDERS):
        place(f"order-{number}", port, network)
    total = booked.total()
    print(f"{how}: {len(booked)} orders placed, {total} booked, {total - len(booked)} duplicates")
    return total


def main(proxy_program: str) -> int:
    service = ThreadingHTTPServer(("127.0.0.1", 0), OrderService)
    threading.Thread(target=service.serve_forever, daemon=True).start()
    print("The service refuses one request in five, and one reply in four is lost.")
    place_all("Naive retries", service.server_port)

    flags = f"--listen 0 --upstream http://127.0.0.1:{service.server_port} --store keys.db"
    print(f"$ again-proxy {flags}")
    with tempfile.TemporaryDirectory() as folder, subprocess.Popen(
        [proxy_program, *flags.split()], cwd=folder, stderr=subprocess.PIPE, text=True
    ) as proxy:
        try:
            assert proxy.stderr
            address = next(line for line in proxy.stderr if "listening on" in line)
            return place_all("Through again-proxy", int(address.rsplit(":", 1)[1])) != ORDERS
        finally:
            proxy.terminate()


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
