"""Client certificates, the upstream's name, and probes on a port of their own."""
import shutil
import signal
import ssl
import threading
from pathlib import Path

import pytest
from faulty_http2 import FaultyServer
from proxied import PROXY, answer_on
from scripted import ScriptedServer, after, reply, serving_tls
from support import output_of, run, wait_until


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    """Self-signed certificates for NAME.internal, each with its key."""
    folder = tmp_path_factory.mktemp("pems")
    for name in ("api", "old", "new", "stranger"):
        output_of(
            *"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes".split(),
            *("-subj", f"/CN={name}", "-addext", f"subjectAltName=DNS:{name}.internal"),
            *("-keyout", f"{name}.key", "-out", f"{name}.crt"),
            cwd=folder,
        )
        both = [(folder / f"{name}.{ending}").read_text() for ending in ("crt", "key")]
        (folder / name).write_text("".join(both))
    return folder


def demand_certificate(context, pems):
    context.verify_mode = ssl.CERT_REQUIRED
    for name in ("old.crt", "new.crt"):
        context.load_verify_locations(pems / name)
    return context


def say_who(request):
    return reply(200, request.connection.getpeercert()["subject"][0][0][1].encode())(request)


@pytest.fixture
def tls(pems):
    return demand_certificate(serving_tls(pems / "api"), pems)


@pytest.fixture
def server(tls):
    with ScriptedServer(tls=tls) as running:
        running.script(say_who)
        yield running


@pytest.fixture
def flags(pems):
    shutil.copy(pems / "old", "client.pem")
    trust = "--cacert", pems / "api.crt", "--upstream-name", "api.internal"
    return *trust, "--upstream-cert", "client.pem"


def test_the_upstream_gets_the_certificate_and_its_own_name(server, tls, proxy, flags, pems):
    names = []
    tls.sni_callback = lambda connection, name, context: names.append(name)
    front = proxy(*flags, "--upstream-cert", pems / "new.crt", "--upstream-key", pems / "new.key")
    assert front.ask().body == b"new"
    assert set(names) == {server.seen[0].headers["Host"]} == {"api.internal"}
    server.script(reply(302, b"", {"Location": "https://api.internal/next"}))
    assert front.ask().headers["Location"] == "http://front/next"


def test_another_name_than_the_upstreams_is_refused(server, proxy, flags):
    answer = proxy(*flags, "--upstream-name", "other.internal").ask()
    assert answer.problem == "upstream-unreachable" and not server.seen


@pytest.mark.parametrize("version", [ssl.TLSVersion.TLSv1_3, ssl.TLSVersion.TLSv1_2])
def test_a_refused_certificate_leaves_the_key_free(server, tls, proxy, flags, pems, version):
    tls.maximum_version = version
    shutil.copy(pems / "stranger", "client.pem")
    front = proxy(*flags, "--store", "keys.db")
    answer = front.post()
    assert answer.problem == "upstream-unreachable" and b"client certificate" in answer.body
    shutil.copy(pems / "new", "client.pem")
    front.reload()
    assert front.post().body == b"new"


def test_after_a_reload_no_new_request_uses_the_old_certificate(server, proxy, flags, pems):
    go_on = threading.Event()
    server.script(after(go_on, say_who), say_who)
    front = proxy(*flags)
    with front.begin() as running:
        wait_until(lambda: server.seen)
        assert front.ask().body == b"old"
        shutil.copy(pems / "new", "client.pem")
        front.reload()
        front.await_idle()
        go_on.set()
        assert answer_on(running).body == b"old"
    assert [front.ask().body for _ in range(3)] == [b"new"] * 3
    wait_until(lambda: len(server.open_connections()) == 1)


def test_a_reload_replaces_http2_connections_only_if_a_certificate_changed(proxy, flags, pems):
    shown = []

    class Noting(FaultyServer):
        def converse(self, peer):
            shown.append(peer.getpeercert()["subject"][0][0][1])
            super().converse(peer)

    with Noting(pems / "api") as secure:
        demand_certificate(secure.tls, pems)
        front = proxy(*flags, upstream=secure.url)
        for name in ("old", "old", "new", "new"):
            shutil.copy(pems / name, "client.pem")
            front.reload()
            front.await_idle()
            assert front.ask().status == 200
    assert shown == ["old", "new"]


def test_a_reload_ends_trust_in_connections_that_are_open(proxy, flags, pems):
    shutil.copy(pems / "api.crt", "trusted.crt")
    front = proxy(*flags, "--cacert", "trusted.crt")
    assert front.ask().status == 200
    shutil.copy(pems / "stranger.crt", "trusted.crt")
    front.reload()
    front.await_idle()
    assert front.ask().problem == "upstream-unreachable"


def test_a_reload_with_half_of_a_new_pair_changes_nothing(proxy, flags, pems):
    front = proxy(*flags)
    Path("client.pem").write_text((pems / "new.crt").read_text() + (pems / "old.key").read_text())
    front.process.send_signal(signal.SIGHUP)
    wait_until(lambda: "not the key of the first certificate in --upstream-cert" in front.said())
    assert front.ask().body == b"old"


def test_a_service_with_its_own_upstream_is_not_given_the_top_levels_certificate_or_name(
    server, proxy, flags, pems
):
    Path("proxy.yaml").write_text(
        f"""
services:
  - {{name: heir, host: heir}}
  - {{name: apart, host: apart, upstream: '{server.url}', upstream-name: api.internal}}
  - {{name: nameless, host: nameless, upstream: '{server.url}', upstream-cert: '{pems}/new'}}
  - {{name: own, host: own, upstream-cert: '{pems}/new'}}
"""
    )
    front = proxy(*flags, "--upstream-key", pems / "old.key", "--config", "proxy.yaml")

    def ask(host):
        with front.send(f"GET / HTTP/1.1\r\nHost: {host}\r\n\r\n".encode()) as connection:
            return answer_on(connection)

    assert (ask("heir").body, ask("own").body) == (b"old", b"new")
    assert b"it wants a client certificate" in ask("apart").body
    assert ask("nameless").problem == "upstream-unreachable" and len(server.seen) == 2


def test_a_certificate_at_the_top_level_that_no_service_would_show_is_a_mistake(pems):
    Path("proxy.yaml").write_text("services: [{name: a, upstream: 'https://127.0.0.1:9'}]")
    done = run(PROXY, "--check", "--config", "proxy.yaml", "--upstream-cert", pems / "old")
    assert done.returncode == 2 and "give it to each service" in done.stderr


def test_a_probe_shows_the_certificate_and_sends_the_name(server, proxy, flags):
    proxy(*flags, "--health-path", "/ok")
    wait_until(lambda: server.seen)
    assert (server.seen[0].target, server.seen[0].headers["Host"]) == ("/ok", "api.internal")


@pytest.mark.parametrize("scheme", ["", "http://"])
def test_a_probe_may_go_to_another_port(server, tls, proxy, flags, scheme):
    with ScriptedServer(tls=None if scheme else tls) as health:
        health.script(reply(503))
        page = f"{scheme}:{health.port}/ok"
        front = proxy(*flags, "--health-path", page, upstream=server.url + "/base")
        wait_until(lambda: front.admin("/readyz").status == 503)
        assert (health.seen[0].target, health.seen[0].headers["Host"]) == ("/ok", "api.internal")
        health.script(reply())
        front.reload()
        wait_until(lambda: front.admin("/readyz").status == 200)
        assert front.ask().body == b"old" and [one.target for one in server.seen] == ["/base/"]


@pytest.mark.parametrize(
    "given, message",
    [
        ("--upstream-key old.key", "--upstream-key needs --upstream-cert"),
        ("--upstream-cert old.crt", "--upstream-cert needs --upstream-key"),
        ("--upstream-cert old.key", "cannot use --upstream-cert old.key"),
        ("--upstream-cert old --upstream http://127.0.0.1:9", "needs every upstream to be https"),
        ("--upstream-name https://api.internal", "--upstream-name needs a host's name"),
        ("--health-path :65536/ok", ":8081/healthz"),
        ("--health-path http://api:81/ok", ":8081/healthz"),
        ("--health-path :81/ok --upstream unix:app", "cannot have a port"),
    ],
)
def test_a_mistake_in_these_settings_is_named(pems, given, message):
    done = run(PROXY, "--check", "--upstream", "https://127.0.0.1:9", *given.split(), cwd=pems)
    assert done.returncode == 2 and message in done.stderr
