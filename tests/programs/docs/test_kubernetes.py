"""examples/kubernetes.yaml, without a cluster.

The first test plays the kubelet for plain processes. The last needs `make test-kubernetes`.
"""
import http.client
import os
import re
import shutil
import ssl
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path
from threading import Event

import pytest
import yaml
from servers import await_port, free_port, serving
from support import BUILD, ROOT, output_of, wait_until

MANIFEST = (ROOT / "examples/kubernetes.yaml").read_text()
SPEED = 10  # the times of a shutdown are divided by this
CLIENTS = 3


def manifest_for_this_machine():
    text = MANIFEST.replace("0.0.0.0", "127.0.0.1").replace("/etc/again-proxy", "settings")
    ports = {port: str(free_port()) for port in ("8080", "8081", "9000")}
    text = re.sub("|".join(ports), lambda found: ports[found[0]], text)
    text = re.sub(r"value: (\d+)s", lambda found: f"value: {int(found[1]) / SPEED}s", text)
    return {one["kind"]: one for one in yaml.safe_load_all(text)}


def start(container, running):
    secrets = {"shop-keys": "keys.db"}
    variables = {**os.environ, "PATH": f"{BUILD}/bin:{os.environ['PATH']}"}
    for one in container.get("env", []):
        value = one.get("value") or secrets[one["valueFrom"]["secretKeyRef"]["name"]]
        variables[one["name"]] = value
    process = running.enter_context(subprocess.Popen(container["command"], env=variables))
    running.callback(process.kill)
    return process


def passes(container, probe):
    page = container[probe]["httpGet"]
    port = next(one["containerPort"] for one in container["ports"] if one["name"] == page["port"])
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=10)) as connection:
        try:
            connection.request("GET", page["path"])
            return connection.getresponse().status == 200
        except ConnectionError:
            return False


def order_while_routed(port, name, is_removed, statuses):
    """As through a Service: a pod that is removed gets no new connections, but keeps its old."""
    with closing(http.client.HTTPConnection("127.0.0.1", port, timeout=10)) as connection:
        for count in range(2000):
            if not connection.sock and is_removed.is_set():
                return
            connection.request("POST", "/orders", b"tea", {"Idempotency-Key": f"{name}-{count}"})
            response = connection.getresponse()
            response.read()
            statuses.append(response.status)
            time.sleep(0.01)
    pytest.fail("the proxy never closed the connection")


def test_the_pod_starts_and_then_stops_under_load_with_no_failed_request():
    objects = manifest_for_this_machine()
    pod = objects["Deployment"]["spec"]["template"]["spec"]
    (sidecar,), (shop,) = pod["initContainers"], pod["containers"]
    port = objects["Service"]["spec"]["ports"][0]["targetPort"]
    Path("settings").mkdir()
    for name, text in objects["ConfigMap"]["data"].items():
        Path("settings", name).write_text(text)
    shutil.copy(ROOT / "examples/practice.py", ".")

    with ThreadPoolExecutor(CLIENTS) as pool, ExitStack() as running:
        proxy = start(sidecar, running)
        wait_until(lambda: passes(sidecar, "startupProbe"))
        wait_until(lambda: not passes(sidecar, "readinessProbe"))
        service = start(shop, running)
        wait_until(lambda: passes(sidecar, "readinessProbe"))
        is_removed, statuses = Event(), []
        clients = [
            pool.submit(order_while_routed, port, name, is_removed, statuses)
            for name in range(CLIENTS)
        ]
        wait_until(lambda: len(statuses) > 10)

        # Both hooks begin at once. Process 1 is the proxy only in its container.
        assert sidecar["lifecycle"]["preStop"]["exec"]["command"] == ["sh", "-c", "kill -TERM 1"]
        proxy.terminate()
        before = len(statuses)
        wait_until(lambda: not passes(sidecar, "readinessProbe"))
        is_removed.set()
        assert passes(sidecar, "livenessProbe")
        assert proxy.wait(shop["lifecycle"]["preStop"]["sleep"]["seconds"]) == 0
        service.terminate()
        for client in clients:
            client.result()
    assert set(statuses) == {201} and len(statuses) > before


def test_the_shop_outlasts_the_proxys_drain_and_the_pod_outlasts_both():
    delay, drain, sleep, grace = (
        int(re.search(rf"{name}: (\d+)", MANIFEST)[1])
        for name in ("DELAY, value", "DRAIN_TIMEOUT, value", "{seconds", "GracePeriodSeconds")
    )
    assert delay + drain < sleep < grace


@pytest.fixture
def api_server():
    """Gives a function that sends it a request. There is no node, so nothing can be run."""
    store, peers, port = (free_port() for _ in range(3))
    output_of("openssl", "genrsa", "-out", "accounts.key")
    Path("tokens.csv").write_text("test,test,1,system:masters\n")
    etcd = f"""etcd --listen-client-urls http://127.0.0.1:{store}
        --advertise-client-urls http://127.0.0.1:{store}
        --listen-peer-urls http://127.0.0.1:{peers}"""
    server = f"""kube-apiserver --etcd-servers http://127.0.0.1:{store} --cert-dir .
        --bind-address 127.0.0.1 --advertise-address 127.0.0.1 --secure-port {port}
        --endpoint-reconciler-type none --service-cluster-ip-range 10.0.0.0/24
        --token-auth-file tokens.csv --service-account-issuer test
        --service-account-key-file accounts.key --service-account-signing-key-file accounts.key"""

    def ask(method, path, body=None):
        trust = ssl.create_default_context(cafile="apiserver.crt")
        headers = {"Authorization": "Bearer test", "Content-Type": "application/yaml"}
        to = http.client.HTTPSConnection("127.0.0.1", port, context=trust, timeout=60)
        with closing(to):
            to.request(method, path, body and yaml.safe_dump(body), headers)
            response = to.getresponse()
            return response.status, response.headers["Warning"], response.read()

    with serving(etcd.split(), store, quiet=True), subprocess.Popen(server.split()) as process:
        try:
            await_port(port, process)
            wait_until(lambda: ask("GET", "/readyz")[0] == 200, 60)
            yield ask
        finally:
            process.kill()


@pytest.mark.skipif(not shutil.which("kube-apiserver"), reason="see make test-kubernetes")
def test_the_api_server_accepts_the_manifest_under_its_strictest_rules(api_server):
    def create(one):
        group = "api" if one["apiVersion"] == "v1" else "apis"
        path = f"/{group}/{one['apiVersion']}/namespaces/shop/{one['kind'].lower()}s"
        return api_server("POST", path + "?dryRun=All&fieldValidation=Strict", one)

    labels = {"pod-security.kubernetes.io/warn": "restricted"}
    space = {"metadata": {"name": "shop", "labels": labels}}
    assert api_server("POST", "/api/v1/namespaces", space)[0] == 201
    for one in yaml.safe_load_all(MANIFEST):
        status, warning, body = create(one)
        assert (status, warning) == (201, None), body

    _, misspelt, _ = yaml.safe_load_all(MANIFEST.replace("startupProbe", "startProbe"))
    _, as_root, _ = yaml.safe_load_all(MANIFEST.replace("NonRoot: true", "NonRoot: false"))
    assert create(misspelt)[0] == 400 and "runAsNonRoot" in create(as_root)[1]
