"""Real clients and a real framework, through a proxy with no settings, on a lossy line.

No write may run twice, and no caller may read another's reply. A repeat whose credentials have not
changed must get its stored reply, whatever else its client changes between tries.
"""
import json
import os
import random
import socket
import subprocess
import tempfile
import threading
import uuid
from collections import Counter
from contextlib import ExitStack

import flask
import jwt
import pytest
import requests
import stripe
from proxied import PROXY, Proxy, answer_on
from scripted import ScriptedServer, after, close, reply, reset
from servers import await_port, free_port
from support import ROOT, output_of, wait_until
from werkzeug.serving import make_server

# It is read before the tests get a home directory of their own.
NPM_FOLDER = output_of(ROOT / "scripts/need-npm-packages", "--where").strip()
SEED, SHARE_LOST = 1, 0.5
MOST_LOSSES = 2  # of one request, since the makers' clients try three times
SIGNING_KEY = "what only the shop and its issuer of tokens know"
CALLERS = ("ann", "bob")


class PlainProxy(Proxy):
    """Has only a store, an upstream and its addresses."""

    def __init__(self, upstream, *flags):
        self.port, self.admin_port = free_port(), free_port()
        self.url, self.was_killed = f"http://127.0.0.1:{self.port}", False
        self.messages = tempfile.TemporaryFile()
        command = [PROXY, "--store", f"{self.port}.db", "--upstream", upstream, *flags]
        command += ["--listen", str(self.port), "--admin", str(self.admin_port)]
        self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stderr=self.messages)
        await_port(self.admin_port, self.process)
        self.admin("/healthz")


class LossyLine(ScriptedServer):
    """Carries each request to a port, and loses some of the replies to writes.

    Which it loses depends on the body and the number of the try, and so not on any timing.
    """

    def __init__(self, target, seed=SEED):
        super().__init__()
        self.target, self.seed, self.tries, self.answers = target, seed, Counter(), []
        self.script(self.carry)

    def carry(self, request):
        lines = [f"{request.method} {request.target} HTTP/1.1"]
        lines += [f"{name}: {value}" for name, value in request.headers.items()]
        with socket.create_connection(("127.0.0.1", self.target), timeout=30) as onward:
            onward.sendall("\r\n".join([*lines, "", ""]).encode("latin-1") + request.body)
            answer = answer_on(onward)
        with self.lock:
            self.answers.append(answer)
            self.tries[request.body] += 1
            number = self.tries[request.body]
        dice = random.Random(f"{self.seed} {request.body} {number}")
        if request.body and number <= MOST_LOSSES and dice.random() < SHARE_LOST:
            return dice.choice([close, reset])(request)
        framing = ("content-length", "transfer-encoding", "connection")
        headers = [pair for pair in answer.headers.items() if pair[0].lower() not in framing]
        return reply(answer.status, answer.body, headers)(request)

    @property
    def replays(self):
        return sum(answer.is_replay for answer in self.answers)

    @property
    def statuses(self):
        return {answer.status for answer in self.answers}


def caller_of(request):
    token = request.headers.get("Authorization", "").removeprefix("Bearer ")
    if token.count(".") == 2:
        return jwt.decode(token, SIGNING_KEY, ["HS256"])["sub"]
    named = [request.headers.get(name) for name in ("Stripe-Account", "Api-Key", "X-Tenant")]
    return next(filter(None, [*named, token, flask.session.get("user")]))


def make_shop(booked):
    """A service that knows nothing of keys, and so books whatever reaches it."""
    app = flask.Flask("shop")
    app.secret_key = SIGNING_KEY

    @app.get("/visit/<user>")
    def visit(user):
        flask.session.update(user=user, seen=uuid.uuid4().hex)
        return ""

    @app.post("/<path:_>")
    def book(_):
        given = flask.request.get_json(silent=True) or flask.request.form
        order = {"id": uuid.uuid4().hex, "caller": caller_of(flask.request), "name": given["name"]}
        booked.append(order)
        if flask.session:
            flask.session["seen"] = order["id"]
        # Stripe's clients report on this id in a header of their next request.
        return order, {"Request-Id": order["id"]}

    return app


@pytest.fixture
def running():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def booked():
    return []


@pytest.fixture
def shop(running, booked):
    service = make_server("127.0.0.1", free_port(), make_shop(booked), threaded=True)
    threading.Thread(target=service.serve_forever, args=[0.02], daemon=True).start()
    running.callback(service.shutdown)
    return f"http://127.0.0.1:{service.port}"


@pytest.fixture
def plain_proxy(running):
    def start(*arguments):
        started = PlainProxy(*arguments)
        running.callback(started.stop)
        return started

    return start


@pytest.fixture
def line(running, shop, plain_proxy):
    return running.enter_context(LossyLine(plain_proxy(shop).port))


def orders(with_keys=True):
    """Both callers count their keys from 1."""
    return [
        {"caller": caller, "key": str(n) if with_keys else None, "item": f"{caller}{n}{with_keys}"}
        for n in range(1, 7)
        for caller in CALLERS
    ]


def assert_each_ran_once_for_its_caller(placed, replies, booked):
    wanted = [(order["caller"], order["item"]) for order in placed]
    assert sorted((order["caller"], order["name"]) for order in booked) == sorted(set(wanted))
    by_owner = {(order["caller"], order["name"]): order for order in booked}
    assert replies == [by_owner[one] for one in wanted]


def post(line, order, headers=None, client=requests, between_tries=lambda: None):
    """Tries until a reply arrives. `headers` is a function, which is called for each try."""
    for _ in range(MOST_LOSSES + 1):
        try:
            return client.post(
                f"{line.url}/orders",
                json={"name": order["item"]},
                headers={"Idempotency-Key": order["key"], **(headers(order) if headers else {})},
                timeout=30,
            )
        except requests.ConnectionError:
            between_tries()
    raise AssertionError("no reply arrived")


def tenant(order):
    return {"Authorization": "Bearer shared", "X-Tenant": order["caller"]}


def problem_of(answer):
    return answer.status_code, answer.json()["type"].removeprefix("urn:again:problem:")


def test_stripes_python_client(line, booked, monkeypatch):
    monkeypatch.setattr(stripe, "api_base", line.url)
    monkeypatch.setattr(stripe, "max_network_retries", MOST_LOSSES)
    monkeypatch.setattr(stripe.http_client.HTTPClient, "INITIAL_DELAY", 0.001)
    placed = orders(with_keys=False) + orders() + orders()
    replies = [
        stripe.Customer.create(
            api_key="sk_test_platform",
            stripe_account=order["caller"],
            idempotency_key=order["key"],
            name=order["item"],
        ).to_dict()
        for order in placed
    ]
    assert_each_ran_once_for_its_caller(placed, replies, booked)
    assert line.statuses == {200} and line.replays > len(orders())
    assert len({seen.headers["X-Stripe-Client-Telemetry"] for seen in line.seen}) > len(booked)


@pytest.mark.parametrize(
    "client, changing_header",
    [
        ("stripe", "X-Stripe-Client-Telemetry"),
        ("openai", "X-Stainless-Retry-Count"),
        ("azure", "X-Stainless-Retry-Count"),
    ],
)
def test_the_makers_clients_for_node(line, booked, client, changing_header):
    placed = (orders(with_keys=False) if client == "stripe" else []) + orders()
    printed = output_of(
        *["node", ROOT / "tests/support/clients/place_orders.js", client, line.url],
        input=json.dumps(placed),
        env={"PATH": os.environ["PATH"], "NODE_PATH": f"{NPM_FOLDER}/node_modules"},
    )
    assert_each_ran_once_for_its_caller(placed + orders(), json.loads(printed), booked)
    assert line.statuses == {200} and line.replays > len(orders())
    assert len({(seen.body, seen.headers[changing_header]) for seen in line.seen}) > len(booked)


@pytest.fixture
def browsers(line, running):
    jars = {caller: running.enter_context(requests.Session()) for caller in CALLERS}
    for caller, jar in jars.items():
        jar.get(f"{line.url}/visit/{caller}", timeout=30)
    return jars


def test_a_replay_brings_the_session_cookie_that_was_lost_with_the_reply(line, booked, browsers):
    app, replies = make_shop([]), []
    cookies = app.session_interface.get_signing_serializer(app)
    for order in orders():
        jar = browsers[order["caller"]]
        jar.cookies.set("_ga", "0")
        new_analytics = lambda: jar.cookies.set("_ga", uuid.uuid4().hex)  # noqa: E731
        replies.append(post(line, order, client=jar, between_tries=new_analytics).json())
        session = cookies.loads(jar.cookies["session"])
        assert session == {"user": order["caller"], "seen": replies[-1]["id"]}
    assert_each_ran_once_for_its_caller(orders(), replies, booked)
    assert line.statuses == {200} and line.replays > 0


def assert_repeats_were_refused(answers, booked, problem):
    """Those whose first reply arrived have it, and the rest were told why they cannot."""
    assert [(one["caller"], one["name"]) for one in booked] == [
        (order["caller"], order["item"]) for order in orders()
    ]
    assert {answer.status_code for answer in answers} == {200, 409}
    for answer, order in zip(answers, booked):
        assert answer.json() == order if answer.ok else problem_of(answer) == (409, problem)


def test_a_session_that_is_signed_anew_between_tries_books_nothing_twice(line, booked, browsers):
    def place(order):
        jar, page = browsers[order["caller"]], f"{line.url}/visit/{order['caller']}"
        return post(line, order, client=jar, between_tries=lambda: jar.get(page, timeout=30))

    assert_repeats_were_refused([place(order) for order in orders()], booked, "key-used")


def fresh_token(order):
    claims = {"iss": "shop", "sub": order["caller"], "jti": uuid.uuid4().hex}
    return {"Authorization": f"Bearer {jwt.encode(claims, SIGNING_KEY)}"}


def test_a_token_that_is_refreshed_between_tries_books_nothing_twice(line, booked):
    answers = [post(line, order, fresh_token) for order in orders()]
    assert_repeats_were_refused(answers, booked, "already-done")


def test_callers_with_tokens_may_make_the_very_same_request(line, booked):
    tokens = {caller: fresh_token({"caller": caller}) for caller in CALLERS}
    placed = [{**order, "item": order["key"]} for order in orders()] * 2
    replies = [post(line, order, lambda one: tokens[one["caller"]]).json() for order in placed]
    assert_each_ran_once_for_its_caller(placed, replies, booked)


def test_two_tenants_may_choose_the_same_keys(line, booked):
    replies = [post(line, order, tenant).json() for order in orders() * 2]
    assert_each_ran_once_for_its_caller(orders() * 2, replies, booked)
    assert line.statuses == {200} and line.replays > len(orders())


def test_a_tenant_who_copies_anothers_key_and_request_learns_nothing_of_the_reply(line, booked):
    ann, bob = ({"caller": caller, "key": "1", "item": "tea"} for caller in CALLERS)
    first, copied, repeat = (post(line, order, tenant) for order in (ann, bob, ann))
    assert problem_of(copied) == (409, "key-used")
    assert booked[0]["id"] not in f"{copied.headers}{copied.text}"
    assert [first.json()] == [repeat.json()] == booked


def test_two_proxies_in_a_row(running, shop, booked, plain_proxy):
    outer = plain_proxy(plain_proxy(shop).url)
    line = running.enter_context(LossyLine(outer.port))
    replies = [post(line, order, tenant).json() for order in orders() * 2]
    assert_each_ran_once_for_its_caller(orders() * 2, replies, booked)
    assert line.statuses == {200} and line.replays > len(orders())


def test_two_outer_proxies_get_one_reply_from_the_inner_one(running, shop, booked, plain_proxy):
    inner = plain_proxy(shop)
    line, replies = running.enter_context(LossyLine(None)), []
    for _ in range(2):
        line.target = plain_proxy(inner.url).port
        replies += [post(line, order, tenant).json() for order in orders()]
    assert_each_ran_once_for_its_caller(orders() * 2, replies, booked)


@pytest.mark.parametrize("ending", [close, reset, reply(503), reply(504), reply(200, b"ok", (), 1)])
def test_a_service_that_fails_behind_two_proxies_never_gets_a_write_twice(
    running, server, plain_proxy, ending
):
    outer = plain_proxy(plain_proxy(server.script(ending, reply(201))).url)
    line = running.enter_context(LossyLine(outer.port))
    answers = [post(line, orders()[0], tenant) for _ in range(3)]
    assert line.answers[0].status in (502, 503, 504)
    assert problem_of(answers[-1]) == (409, "key-in-doubt") and len(server.seen) == 1


def test_a_service_that_times_out_behind_two_proxies_never_gets_a_write_twice(
    running, server, plain_proxy
):
    finish = threading.Event()
    running.callback(finish.set)
    server.script(after(finish, reply(201)), reply(201))
    # The default timeout would make this test take too long.
    inner = plain_proxy(server.url, "-p", "timeout=300ms")
    line = running.enter_context(LossyLine(plain_proxy(inner.url).port))
    answers = [post(line, orders()[0], tenant) for _ in range(2)]
    assert line.answers[0].status == 504 and answers[-1].status_code == 409
    assert len(server.seen) == 1


def test_a_write_that_the_inner_proxy_never_sent_runs_once_the_service_is_up(running, plain_proxy):
    port = free_port()
    # The default waits between attempts would make this test take too long.
    outer = plain_proxy(plain_proxy(f"http://127.0.0.1:{port}", "--delay", "10ms").url)
    assert outer.post("1").status in (502, 503)
    service = running.enter_context(ScriptedServer(port))
    wait_until(lambda: outer.post("1").status == 200)
    assert outer.post("1").is_replay and len(service.seen) == 1
