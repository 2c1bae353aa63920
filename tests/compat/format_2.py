"""What release 0.3 was asked to keep in its key stores, and what the answers were."""
from dataclasses import replace

import http2_peer
from old_requests import BY_CLAIM, BY_COOKIE, FORM, TOKEN, Keyed
from support import BUILD, run

TOOL = BUILD / "bin/again-keys"

# ---- Through the proxy ----

ADA, BOB = {"X-API-Key": "ada"}, {"X-API-Key": "bob"}
COOKIES = ["session=chosen-by-the-service; HttpOnly", "theme=dark"]
TRAILERS = {"x-sum": "7"}

FIRST_CALLER = Keyed("shared", ADA)
SECOND_CALLER = Keyed("shared", BOB, body=b"his order", status=200)
WITH_JWT = Keyed("jwt", TOKEN)
BY_HEADER = Keyed("scope-header", {"X-User": "1", **ADA}, ("X-User",))
# Together they have each kind of scope, of credentials and of fingerprint.
ANSWERED = [
    FIRST_CALLER,
    SECOND_CALLER,
    WITH_JWT,
    Keyed("many-headers", {"X-Team": "2", "Cookie": "b=2; a=1", "Authorization": "Bearer 1"}),
    Keyed("form", content_type="multipart/form-data; boundary=cut", body=FORM),
    BY_HEADER,
    Keyed(
        "every-source",
        {"X-User": "1", "Cookie": "session=1", **TOKEN},
        ("X-User",),
        other_flags=BY_COOKIE + BY_CLAIM,
    ),
]
NOT_KEPT = Keyed("not-kept")
IN_DOUBT = Keyed("in-doubt")
SETTLED = Keyed("settled")
# The proxy without services got this key too, with another answer.
IN_SERVICE = replace(FIRST_CALLER, status=202)

GRPC = Keyed("grpc", {"te": "trailers"}, target="/test.Shop/Pay", content_type="application/grpc")
GRPC_REQUEST, GRPC_REPLY = b"\0\0\0\0\5order", b"\0\0\0\0\4paid"
GRPC_TRAILERS = {"grpc-status": "0", "note-bin": "AP8"}


def service_flags(folder):
    (folder / "services.yaml").write_text("services:\n  - name: payments\n")
    return "--config", folder / "services.yaml"


def send_in_http2(front, request, body):
    """Returns the answer and its trailers. A gRPC package would add headers of its own choice."""
    headers = {"Content-Type": request.content_type, **request.credentials}
    with http2_peer.Client(front) as client:
        stream = client.begin(request.method, request.target, headers, body, request.key)
        return stream.answer(), dict(*stream.heads[1:])


# ---- By `again-keys run` ----

COMMANDS = {
    "stdout": r"printf 'made\n\377'",
    "both-streams": r"printf '\0out'; printf err >&2; exit 3",
    "too-large": "head -c 1048577 /dev/zero; exit 4",
    "in-doubt": "kill -KILL $$",
}


def run_once(place, key, command=None, **options):
    """Each real run adds a line to the file `runs`."""
    words = ["sh", "-c", f"echo >>runs; {command or COMMANDS[key]}"]
    return run(TOOL, "--store", place, "run", key, "--", *words, text=False, **options)
