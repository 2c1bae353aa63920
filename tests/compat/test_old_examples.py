"""The C examples of 0.2 compile against today's headers, and do what its manual said.

examples-0.2/ never changes. It has that release's examples/*.c, and as PAGE-N.c the Nth `c` block
of each page. A test replaces only the address of an example's server, and adds a missing main.
"""
import re
import subprocess
from pathlib import Path

import pytest
from c_examples import LIBRARIES, compile_example, run_example
from scripted import close, reply, reset
from servers import free_port
from support import output_of, run, text_of

EXAMPLES = Path(__file__).parent / "examples-0.2"
# The manual's callbacks leave parameters unused.
WARNINGS = ["-Wextra", "-Wno-unused-parameter"]
PRINTS = {
    "library-1": "succeeded after 1 attempt in ",
    "library-3": "out of attempts",
    "library-4": "attempt 1 failed (code 429); retrying in 2",
}
FUNCTIONS = [path.stem for path in sorted(EXAMPLES.iterdir()) if " main(" not in path.read_text()]


@pytest.fixture
def flags(pkg_config):
    return WARNINGS + pkg_config(*LIBRARIES)


@pytest.fixture
def build(flags):
    def compile_frozen(name, edit=lambda code: code):
        return compile_example(name, edit((EXAMPLES / f"{name}.c").read_text()), flags)

    return compile_frozen


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_from_the_manual_works(flags, server, name):
    run_example((EXAMPLES / f"{name}.c").read_text(), flags, server)


@pytest.mark.parametrize("name", PRINTS)
def test_a_program_from_the_manual_works(build, name):
    assert output_of(build(name)).startswith(PRINTS[name])


def test_the_tutorial_waits_for_a_port(build):
    port = free_port()
    done = run(build("tutorial-c-1", lambda code: code.replace("9000", str(port))))
    assert done.returncode == 1
    assert re.fullmatch(r"gave up after 3 attempts in \S+: out of attempts \(.*\)\n", done.stdout)


def test_the_tutorial_retries_a_get_and_not_a_post(build, server):
    request = build("tutorial-c-2")
    url = server.script(reply(503), reply(503), reply(200), close)
    assert output_of(request, url) == "succeeded, attempts: 3, status: 200\n"
    assert output_of(request, url, "crash") == "unsafe, attempts: 1, status: 0\n"


def test_ask_gets_through_to_the_flaky_service(build):
    ask = build("ask")
    with subprocess.Popen([build("flaky_service")], stdout=subprocess.PIPE, text=True) as service:
        try:
            done = run(ask, service.stdout.readline().strip())
        finally:
            service.kill()
    assert done.stdout == "hello from the flaky service\n" and done.stderr.count("; waiting ") == 2
    assert "succeeded after 3 attempts" in done.stderr


def test_fetch_resumes(build, server):
    tag = {"ETag": '"v1"'}
    rest = reply(206, b"456789", {**tag, "Content-Range": "bytes 4-9/10"})
    url = server.script(reply(200, b"0123456789", tag, cut_after=4), rest)
    output_of(build("fetch"), url, "file")
    assert text_of("file") == "0123456789"


def test_fetch_many_heals_every_transfer(build, server):
    url = server.script(reply(503), reset, reply(200, b"fine"))
    assert output_of(build("fetch_many"), *[url] * 5).count("200, 4 bytes") == 5


def test_orders_makes_one_order_for_a_key(build, postgres_store):
    postgres_store.sql("CREATE TABLE orders (number int, customer text, item text)")
    order = [build("orders"), postgres_store.place, "ada", "key"]
    receipt = output_of(*order, "book").strip()
    assert output_of(*order, "book") == f"{receipt} (replayed)\n"
    assert "another item" in run(*order, "pen").stderr
    assert postgres_store.sql("SELECT count(*) FROM orders") == [(1,)]


def test_transfer_moves_the_money(build, postgres_store):
    transfer = build("transfer")
    postgres_store.sql(run(transfer).stderr.split("It needs:")[1])
    postgres_store.sql("INSERT INTO accounts VALUES ('a', 100), ('b', 100)")
    output_of(transfer, postgres_store.place, "a", "b", 30)
    assert "(last code 23514)" in run(transfer, postgres_store.place, "a", "b", 71).stdout
    assert postgres_store.sql("SELECT balance FROM accounts ORDER BY name") == [(70,), (130,)]
