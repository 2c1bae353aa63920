"""Each recipe works as it is written, or where it needs systemd or Docker, its files are valid."""
import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from proxied import PROXY
from scripted import ScriptedServer, reply, serving_tls
from support import ROOT, output_of, run
from transcripts import files_in, follow, with_free_ports

PAGE = (ROOT / "docs/recipes.md").read_text()
RECIPES = dict(re.findall(r"(?ms)^## ([^\n]*)\n(.*?)(?=^## |\Z)", PAGE))
API = RECIPES.pop("In front of someone else's API")
SYSTEMD = (ROOT / "docs/runbook.md").read_text().split("## What to alert on")[0]
del RECIPES["In Kubernetes"]  # test_kubernetes.py follows it
CONTAINER = RECIPES.pop("In a container")


@pytest.mark.parametrize("title", RECIPES)
def test_recipe(title, installation):
    follow(with_free_ports(RECIPES[title]), installation)


def test_signed_requests_and_links_go_through_the_proxy(installation, certificate, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))
    with ScriptedServer(tls=serving_tls(certificate)) as api:
        host = f"127.0.0.1:{api.port}"
        moved = reply(302, headers={"Location": f"{api.url}/items?page=2"})
        api.script(reply(200, b"[]"), reply(503), moved, reply(200, b"[]"))
        text = with_free_ports(API).replace("DNS:api.example", "IP:127.0.0.1")
        follow(re.sub(r"api\.example(:443)?", host, text), installation)

    plain, signed, retried, linked = api.seen
    assert plain.headers["Authorization"] == "Bearer TOKEN"
    assert "SignedHeaders=host;x-amz-date," in signed.headers["Authorization"]
    assert signed.headers["X-Forwarded-Host"] == host, "the client signed another Host"
    del retried.headers["baggage"], signed.headers["baggage"]  # it marks the retry
    assert retried.headers.items() == signed.headers.items()
    assert (signed.target, linked.target) == ("/items", "/items?page=2")
    for request in api.seen:
        assert request.headers["Host"] == host and "again-proxy" in request.headers["Via"]


def test_the_settings_for_systemd_pass_the_check():
    files = files_in(SYSTEMD)
    Path("again-proxy.yaml").write_text(files["/etc/again-proxy.yaml"])
    variables = dict(re.findall(r"(\w+)=(.*)", files["/etc/default/again-proxy"]))
    options = variables["OPTIONS"].replace("/etc/", "").split()
    assert "store: /var/lib/again-proxy/keys.db" in output_of(
        PROXY, *options, "--check", env=variables
    )


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_accepts_the_installed_units(installation):
    names = re.search(r"enable --now (.*)", SYSTEMD)[1].split()
    units = [installation / "lib/systemd/system" / name for name in names]
    done = run("systemd-analyze", "verify", "--man=no", *units)
    assert done.returncode == 0 and "again-proxy" not in done.stderr, done.stderr


def test_the_containers_command_passes_the_check():
    dockerfile = (ROOT / "examples/Dockerfile").read_text()
    assert json.loads(re.search(r"ENTRYPOINT (.*)", dockerfile)[1]) == [PROXY.name]
    assert int(re.search(r"USER (\d+)", dockerfile)[1]) != 0
    command = re.search(r"(?s)docker run (.*?) again-proxy\n", CONTAINER)[1]
    given = shlex.split(re.search(r"ENV (.*)", dockerfile)[1]) + re.findall(r"-e (\S+)", command)
    settings = output_of(PROXY, "--check", env=dict(pair.split("=") for pair in given))
    assert "listen: 0.0.0.0:8080" in settings and "store: /data/keys.db" in settings
    drain = re.search(r"drain-timeout: (\d+)s", settings)[1]
    assert int(drain) < int(re.search(r"--stop-timeout (\d+)", CONTAINER)[1])
