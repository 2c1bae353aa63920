"""A small, unreliable shop to try the tutorials on. It knows nothing of retries or keys.

Usage: practice.py PORT [NEXT_PORT]

GET /hello       always answers
GET /flaky       answers 503 twice, then 200, and so on
GET /slow        answers after two seconds
GET /job         says "running" twice, then "done", and so on
POST /orders     books the body as an order; after booking "crash" it hangs up without a reply
GET /orders      lists what was booked
GET /stock       asks NEXT_PORT the same, as a hop in a chain; the last hop fails, and counts
GET /report      answers each X-Tenant once, and then throttles it for an hour
POST /v1/traces  takes spans, as an OpenTelemetry collector does
GET /spans       lists them
"""
import json
import sys
import time
from contextlib import closing, suppress
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, cycle

ANSWERS = {
    "/hello": cycle([(200, "hello")]),
    "/flaky": cycle([(503, "busy"), (503, "busy"), (200, "hello")]),
    "/slow": cycle([(200, "hello at last")]),
    "/job": cycle([(200, "running"), (200, "running"), (200, "done")]),
}
SPAN_KINDS = {2: "server", 3: "client"}
orders: list[str] = []
spans: list[str] = []
served_tenants: set[str] = set()
stock_requests = count(1)


class Shop(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path == "/slow":
            time.sleep(2)
        if self.path == "/orders":
            self.answer(200, "booked: " + ", ".join(orders))
        elif self.path == "/stock":
            self.check_stock()
        elif self.path == "/report":
            self.report(self.headers.get("X-Tenant", ""))
        elif self.path == "/spans":
            self.answer(200, "\n".join(spans))
        elif self.path in ANSWERS:
            self.answer(*next(ANSWERS[self.path]))
        else:
            self.answer(404, "not found")

    def do_POST(self) -> None:
        item = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode(errors="replace")
        if self.path == "/orders":
            self.book(item)
        elif self.path == "/v1/traces":
            self.collect(item)
        else:
            self.answer(404, "not found")

    def book(self, item: str) -> None:
        orders.append(item)
        if item != "crash":
            self.answer(201, f"order {len(orders)}: {item}")

    def check_stock(self) -> None:
        if len(sys.argv) == 2:
            self.answer(503, f"the last hop has failed {next(stock_requests)} times")
            return
        # This is all that a service has to do for the chain's signals.
        passed_on = {"baggage": self.headers["baggage"]} if "baggage" in self.headers else {}
        with closing(HTTPConnection("127.0.0.1", int(sys.argv[2]), timeout=60)) as next_hop:
            next_hop.request("GET", "/stock", headers=passed_on)
            reply = next_hop.getresponse()
            self.answer(reply.status, reply.read().decode().strip())

    def report(self, tenant: str) -> None:
        if tenant in served_tenants:
            self.answer(429, "too many reports", retry_after=3600)
        else:
            served_tenants.add(tenant)
            self.answer(200, f"report for {tenant}")

    def collect(self, export: str) -> None:
        for span in json.loads(export)["resourceSpans"][0]["scopeSpans"][0]["spans"]:
            values = {one["key"]: one["value"] for one in span["attributes"]}
            status = values.get("http.response.status_code", {}).get("intValue")
            spans.append(f"{SPAN_KINDS[span['kind']]} {span['name']} {status}")
        self.answer(200, "{}")

    def answer(self, status: int, text: str, retry_after: int = 0) -> None:
        body = f"{text}\n".encode()
        with suppress(ConnectionError):  # A client that timed out has left.
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            if retry_after:
                self.send_header("Retry-After", str(retry_after))
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *arguments: object) -> None:
        pass


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3) or not all(port.isdigit() for port in sys.argv[1:]):
        sys.exit(__doc__)
    ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Shop).serve_forever()
