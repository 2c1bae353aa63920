"""The keyed requests that again-proxy 0.1 and 0.2 were sent, and what the upstream answered."""
import json
from base64 import urlsafe_b64encode
from dataclasses import dataclass, field

from proxied import MIB

REPLY_HEADERS = [("Content-Type", "a/b"), ("Location", "/orders/1"), ("X-Tag", "1"), ("X-Tag", "2")]
FORM = b'--cut\r\nContent-Disposition: form-data; name="item"\r\n\r\norder\r\n--cut--\r\n'
JWT = "eyJhbGciOiJub25lIn0.eyJzdWIiOiJhIn0."


def bearer(**claims):
    payload = urlsafe_b64encode(json.dumps(claims).encode()).decode().rstrip("=")
    return {"Authorization": f"Bearer eyJhbGciOiJub25lIn0.{payload}.c2ln"}


@dataclass
class Keyed:
    key: str
    credentials: dict = field(default_factory=dict)
    scope_headers: tuple = ()
    method: str = "POST"
    target: str = "/orders"
    content_type: str = "text/plain"
    body: bytes = b"order"
    status: int = 201
    other_flags: tuple = ()

    @property
    def flags(self):
        named = [word for name in self.scope_headers for word in ("--scope-header", name)]
        return (*named, *self.other_flags)

    @property
    def reply_body(self):
        return b"\0made\xff " + self.key.encode()

    def send(self, front):
        headers = {"Content-Type": self.content_type, **self.credentials}
        return front.ask(self.method, self.target, headers, self.body, self.key)


ANSWERED = [
    Keyed("anonymous"),
    Keyed("authorization", {"Authorization": "Bearer 1"}),
    Keyed("jwt", {"Authorization": f"Bearer {JWT}"}),
    Keyed("api-key", {"X-API-Key": "1"}),
    Keyed("cookie", {"Cookie": "session=1; theme=dark"}),
    Keyed("all-three", {"Cookie": "session=1", "x-api-key": "1", "AUTHORIZATION": "Bearer 1"}),
    Keyed("scope-header", {"X-User": "1", "Authorization": "Bearer 1"}, ("X-User",)),
    Keyed("scope-headers", {"X-Team": "2", "X-User": "1"}, ("X-User", "X-Team")),
    Keyed('"quoted"'),
    Keyed("patch", method="PATCH", target="/orders/a%20b?z=1&a=%2F+", status=200),
    Keyed("empty-body", body=b""),
    Keyed("spooled-body", body=bytes(range(256)) * (2 * MIB // 256)),
    Keyed("form", content_type="multipart/form-data; boundary=cut", body=FORM),
    Keyed("json", content_type="application/json", body=b'{"z": 1,  "a": "order"}'),
    Keyed("declined", status=402),
    Keyed("failed", status=500),
]
NOT_KEPT = Keyed("not-kept")
IN_DOUBT = Keyed("in-doubt")
SETTLED = Keyed("settled", {"Authorization": "Bearer 1"})

# Only 0.2 was sent these.
BY_COOKIE, BY_CLAIM = ("--scope-cookie", "session"), ("--scope-claim", "sub")
TOKEN, NEW_TOKEN = (bearer(iss="shop", sub="ada", exp=end) for end in (1, 2))
COOKIE = Keyed("scope-cookie", {"Cookie": "session=1; theme=dark"}, other_flags=BY_COOKIE)
CLAIM = Keyed("scope-claim", TOKEN, other_flags=BY_CLAIM)
SOME_SOURCES = Keyed("some-sources", {"X-Team": "2", **TOKEN}, ("X-User", "X-Team"))
CLAIM_IN_DOUBT = Keyed("claim-in-doubt", TOKEN, other_flags=BY_CLAIM)
ANSWERED_BY = {
    "0.1": ANSWERED,
    "0.2": [
        *ANSWERED,
        COOKIE,
        CLAIM,
        SOME_SOURCES,
        Keyed("jwt-with-issuer", TOKEN),
        Keyed("no-source", {"Authorization": "Bearer 1"}, ("X-User",)),
        Keyed("no-source-anonymous", {}, ("X-User",)),
        Keyed("no-claim", {"Authorization": "Bearer 1"}, other_flags=BY_CLAIM),
        Keyed(
            "every-source",
            {"X-User": "1", "Cookie": "session=1", **TOKEN},
            ("X-User",),
            other_flags=BY_COOKIE + BY_CLAIM,
        ),
    ],
}
