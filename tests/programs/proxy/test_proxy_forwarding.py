"""What the upstream learns of the client, and where its redirects lead."""
import threading
from pathlib import Path

import pytest
from proxied import answer_on
from scripted import ScriptedServer, after, chunked, reply
from servers import nginx
from support import wait_until

CLAIMS = {
    "X-Forwarded-For": "192.0.2.1",
    "X-Forwarded-Host": "shop.example",
    "X-Forwarded-Proto": "https",
    "X-Forwarded-User": "root",
    "X_Forwarded_For": "192.0.2.2",
    "Forwarded": "for=192.0.2.1",
    "X-Real-IP": "192.0.2.1",
}


def post_directly(front):
    """With the Host that a real client sends, which names this proxy alone."""
    head = f"POST /orders HTTP/1.1\r\nHost: 127.0.0.1:{front.port}\r\nIdempotency-Key: k\r\n\r\n"
    with front.send(head.encode()) as connection:
        return answer_on(connection)


def test_someone_elses_upstream_learns_nothing_of_the_client(server, proxy):
    proxy("--forwarded", "off").ask(headers={**CLAIMS, "Via": "1.1 inner", "Accept": "a/b"})
    assert server.seen[0].headers.items() == [
        ("Host", f"127.0.0.1:{server.port}"),
        ("Accept", "a/b"),
    ]


def test_an_upstream_is_judged_by_the_address_that_its_name_leads_to(server, proxy):
    Path("p.yaml").write_text("routes: [{name: own, match: /own, preserve-host: false}]")
    front = proxy("--config", "p.yaml", upstream=f"http://localhost:{server.port}")
    for target in ("/", "/own"):
        front.ask("GET", target)
    assert [(seen.headers["Host"], seen.headers["X-Forwarded-For"]) for seen in server.seen] == [
        ("front", "127.0.0.1"),
        (f"localhost:{server.port}", "127.0.0.1"),
    ]


@pytest.mark.parametrize("flags", [[], ["--trusted-proxies", "10.0.0.1,126.0.0.0/7"]])
def test_a_trusted_proxy_is_believed(server, proxy, flags):
    proxy(*flags).ask(headers=CLAIMS)
    seen = {name: server.seen[0].headers[name] for name in CLAIMS}
    assert seen == {**CLAIMS, "X-Forwarded-For": "192.0.2.1, 127.0.0.1"}


def test_what_another_client_claims_reaches_neither_the_upstream_nor_a_key(server, proxy):
    server.script(reply(201, headers={"Location": f"{server.url}/7"}))
    flags = "--store", "keys.db", "--scope-header", "X-Forwarded-User"
    front = proxy(*flags, "--trusted-proxies", "124.0.0.0/7,unix")
    assert front.post(headers={**CLAIMS, "Api-Key": "a"}).headers["Location"] == "http://front/7"
    seen = {name: value for name in CLAIMS if (value := server.seen[0].headers[name])}
    assert seen == {
        "X-Forwarded-For": "127.0.0.1",
        "X-Forwarded-Host": "front",
        "X-Forwarded-Proto": "http",
    }
    assert front.post(headers={**CLAIMS, "Api-Key": "b"}).problem == "key-used"


def test_a_location_that_names_the_upstream_leads_through_the_proxy(server, proxy):
    front = proxy(upstream=f"{server.url}/api")
    changed = {
        f"{server.url}/api/a?b#c": "http://front/a?b#c",
        f"HTTP://LOCALHOST:{server.port}/api?b": "http://front/?b",
        f"//127.0.0.1:{server.port}/api/api": "http://front/api",
        "http://front/api/a": "http://front/a",
        "https://front/api/a": "https://front/a",
        "/api/api/a": "/api/a",
        "/api//other.example": "/.//other.example",
    }
    kept = [f"{server.url}/apiary", "http://127.0.0.1:1/api/a", "http://other.example/api/a"]
    kept += ["api/a", "", "mailto:a@front", f"http://front:1@other.example:{server.port}/api"]
    for given, expected in [*changed.items(), *zip(kept, kept)]:
        server.script(reply(302, headers={"Location": given, "Content-Location": given}))
        headers = front.ask().headers
        assert (headers["Location"], headers["Content-Location"]) == (expected, expected)
    server.script(reply(302, headers={"Location": f"{server.url}/api/a"}))
    assert front.ask(headers=CLAIMS).headers["Location"] == "https://shop.example/a"
    server.script(reply(302, headers={"Location": "http://shop.test:8443/api/a"}))
    asked = b"GET / HTTP/1.1\r\nHost: shop.test:8443\r\nX-Forwarded-Host: shop.test\r\n\r\n"
    with front.send(asked) as connection:
        assert answer_on(connection).headers["Location"] == "http://shop.test:8443/a"


def test_a_redirect_that_nginx_makes_leads_through_the_proxy(proxy, tmp_path):
    with nginx(tmp_path, "return 301 /next/;") as port:
        answer = proxy(upstream=f"http://127.0.0.1:{port}").ask()
    assert answer.headers["Location"] == "http://front/next/"


@pytest.mark.parametrize("kind", ["whole", "streamed", "late"])
def test_the_location_of_a_replay_leads_through_the_proxy_that_gives_it(server, proxy, kind):
    go_on = threading.Event()

    def created(request):
        host = request.headers["Host"]
        headers = {"Location": f"http://{host}/v/v/7", "Content-Location": "/v/v"}
        if kind == "streamed":
            return chunked([b"{}\n"], {**headers, "X-Accel-Buffering": "no"})(request)
        return reply(201, headers=headers)(request)

    server.script(after(go_on, created) if kind == "late" else created)
    timeout = ["--timeout", "200ms"] * (kind == "late")
    first = proxy("--store", "keys.db", *timeout, upstream=f"{server.url}/v")
    location = post_directly(first).headers["Location"]
    assert location == (None if kind == "late" else f"{first.url}/v/7")
    go_on.set()
    with ScriptedServer() as replica:
        second = proxy("--store", "keys.db", upstream=f"{replica.url}/v")
        wait_until(lambda: post_directly(second).is_replay)
        headers = post_directly(second).headers
    assert (headers["Location"], headers["Content-Location"]) == (f"{second.url}/v/7", "/v")


def test_no_reading_of_a_target_leaves_the_base_path(server, proxy):
    front = proxy(upstream=f"{server.url}/public")
    outside = r"""/../admin /%2e%2e/admin /..%2fadmin /.%2E /..\admin /..;a/admin /a//../../admin
        /./../admin /;a/../admin /%252e%252e/admin /..%00 /..#a /a%2fb/../../admin
        /a%5cb\..\..\admin http://front/../admin""".split()
    for target in outside:
        assert front.ask("GET", target).problem == "outside-base-path", target
    inside = ["/a/../b", "/a..b/..c/...", "/?a=/../..", "/files/a%2F..%2Fb", "/.well-known/100%"]
    for target in inside:
        assert front.ask("GET", target).status == 200, target
    assert [seen.target for seen in server.seen] == ["/public" + target for target in inside]


def test_no_spelling_of_a_whole_path_or_its_method_avoids_require_key(server, proxy):
    Path("p.yaml").write_text("routes: [{name: pay, match: POST /payments, require-key: true}]")
    front = proxy("--config", "p.yaml", "--store", "keys.db")
    for target in ["/payments/", "/Payments", "/payments;a=1", "/payments.json", "/PAYMENTS/;a"]:
        assert front.post(None, target=target).problem == "key-missing", target
    assert front.ask("post", "/payments").problem == "key-missing"
    assert front.post(None, target="/payments/search").status == 200
    assert len(server.seen) == 1


def test_a_duplicate_waits_for_its_key_only_until_its_deadline(server, proxy):
    go_on = threading.Event()
    server.script(after(go_on, reply(201)))
    patient = proxy("--store", "keys.db")
    hasty = proxy("--store", "keys.db", "--deadline", "300ms", "--key-wait", "1h")
    with patient.begin("POST", "/orders", (), b"order", "k") as first:
        wait_until(lambda: server.seen)
        assert hasty.post().problem == "key-busy"
        go_on.set()
        assert answer_on(first).status == 201


def test_stripes_client_is_told_too_when_not_to_retry(server, proxy):
    server.script(reply(503))
    front = proxy("--store", "keys.db")
    given_up = front.ask()
    front.post()
    in_doubt = front.post()
    assert in_doubt.problem == "key-in-doubt"
    for answer in (given_up, in_doubt):
        assert answer.headers.get_all("Stripe-Should-Retry") == ["false"]
