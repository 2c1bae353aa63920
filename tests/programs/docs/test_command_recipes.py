"""The examples in the manual pages of `again` and `again-keys` do what they say."""
import json
import os
import re
import textwrap
from pathlib import Path

import pytest
from scripted import reply
from support import BUILD, ROOT, output_of, run, text_of


def recipes(page="again"):
    """Maps the text that introduces each example to the example."""
    section = (ROOT / f"man/{page}.1").read_text().split(".Sh EXAMPLES\n")[1].split(".Sh ")[0]
    found = {}
    for part in section.split(".Pp\n"):
        title, code = re.split(r"\.Dl |\.Bd .*\n", part)
        found[title] = code.removesuffix(".Ed\n").replace(r"\(dq", '"').replace(r"\e", "\\")
    return found


def recipe(start, page="again"):
    (code,) = [code for title, code in recipes(page).items() if title.startswith(start)]
    return code


def write_program(name, body):
    Path(name).write_text(f"#!/bin/bash\necho >>{name}.runs; n=$(wc -l <{name}.runs)\n{body}\n")
    Path(name).chmod(0o755)


def runs_of(name):
    return len(text_of(f"{name}.runs"))


@pytest.fixture
def shell(server, monkeypatch):
    """Runs a recipe as it stands, except that its waits are short."""
    Path("bin").mkdir()
    write_program("bin/again", f'exec {BUILD}/bin/again -p delay=1ms "$@"')
    Path("bin/again-keys").symlink_to(BUILD / "bin/again-keys")
    monkeypatch.setenv("PATH", f"{Path.cwd()}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("URL", server.url)
    monkeypatch.setenv("REPOSITORY", server.url)
    return lambda code: run("bash", "-ec", code)


def download(shell, server):
    server.script(reply(200, b"whole", cut_after=2), reply(200, b"whole"))
    assert shell(recipe("Download")).returncode == 0 and text_of("image.iso") == "whole"


def client_errors(shell, server):
    for status in [400, 404, 408, 409, 410, 428, 429, 451, 503]:
        server.script(reply(status), reply(200))
        is_retried = shell(recipe("Do not retry")).returncode == 0
        assert is_retried == (status in (408, 429, 503)), status


def post(shell, server):
    server.script(reply(503), reply(201))
    Path("order.json").write_text("{}")
    assert shell(recipe("Post")).returncode == 0
    first, second = [(seen.headers["Idempotency-Key"], seen.body) for seen in server.seen]
    assert first == second and len(first[0]) == 36 and first[1] == b"{}"


def poll(shell, server):
    server.script(*[reply(200, b"Pending")] * 6, reply(200, b"Done"))
    assert shell(recipe("Poll")).stdout == "Done"
    server.script(reply(200, b"Failed"))
    assert shell(recipe("Poll")).returncode == 1 and len(server.seen) == 1


def fetch(shell, server):
    url = server.script(reply(401, headers={"WWW-Authenticate": "Basic"}))
    output_of("git", "init")
    output_of("git", "remote", "add", "origin", url.replace("//", "//user:wrong@"))
    assert "after 1 attempt " in shell(recipe("Fetch")).stderr


def clone(shell, server):
    Path("src").mkdir()
    Path("src/left-over").touch()
    output_of("git", "init", "origin")
    assert shell("REPOSITORY=origin\n" + recipe("Clone")).returncode == 0
    assert os.listdir("src") == [".git"]


def update(shell, server):
    """test_real_tools.py has the real apt-get, with sources of its own."""
    write_program("bin/apt-get", '[ $n = 2 ] || echo "W: Failed to fetch" >&2')
    assert shell(recipe("Update")).returncode == 0 and runs_of("bin/apt-get") == 2


def database(shell, server):
    write_program("bin/pg_isready", "[ $n != 1 ] && [ $n != 3 ]")
    assert shell(recipe("Wait for")).returncode == 0 and runs_of("bin/pg_isready") == 6


def worker(shell, server):
    write_program("worker", "echo $n; false")
    assert shell(recipe("Keep a worker")).stdout.split() == list("12345")


def flaky_test(shell, server):
    write_program("run-test", "echo run $n; [ $n != 7 ]")
    assert shell(recipe("Repeat")).returncode == 0 and text_of("failure.log") == "run 7\n"


def lock(shell, server):
    Path("recipe").write_text(recipe("Skip"))
    write_program("sync-job", "[ $n = 2 ] || { sh recipe; echo $? >inner; false; }")
    assert shell("sh recipe").returncode == 0
    assert (text_of("inner"), runs_of("sync-job")) == ("1\n", 2)


def function(shell, server):
    server.script(reply(503), reply(200, b"page"))
    assert shell(recipe("Retry a function")).stdout == "page"


def crontab(shell, server):
    write_program("sync-job", "[ $n = 2 ]")
    command = recipe("In a crontab").split(maxsplit=5)[5].replace("--stagger 1m", "--stagger 1ms")
    assert shell(command).returncode == 0 and runs_of("sync-job") == 2


def write_ci_steps():
    write_program("sync-job", "echo sync $n; [ $n != 1 ]")
    write_program("run-test", "echo test")


def github(shell, server):
    write_ci_steps()
    launcher, steps = re.fullmatch(r"(?s)- shell: (.*)\n  run: \|\n(.*)", recipe("A step")).groups()
    Path("step").write_text(textwrap.dedent(steps))
    assert shell(launcher.format("step")).stdout == "sync 1\nsync 2\ntest\n"


def gitlab(shell, server):
    write_ci_steps()
    assert shell(recipe("A job").split("    - ")[1]).stdout == "sync 1\nsync 2\ntest\n"


def rerun(shell, server):
    Path("release.json").write_text("{}")
    code = "CI_PIPELINE_ID=7\n" + recipe("Send the same key")
    server.script(reply(503), reply(429, headers={"Retry-After": "1"}), reply(201, b"deployed"))
    done = shell(code.replace("--label", "--report report --label"))
    waits = [json.loads(line).get("wait") for line in text_of("report").splitlines()]
    assert done.stdout == "deployed" and waits[0] < 1 <= waits[1] and "ignoring" not in done.stderr
    sent = [(seen.headers["Idempotency-Key"], seen.body) for seen in server.seen]
    server.script(reply(201))
    assert shell(code).returncode == 0
    assert sent == [(server.seen[0].headers["Idempotency-Key"], b"{}")] * 3
    assert sent[0][0] == "deploy-7"


def migration(shell, server):
    write_program("migrate", "echo migrated to $1")
    for _ in range(2):
        assert shell("STORE=keys.db\n" + recipe("Run a migration")).stdout == "migrated to 42\n"
    assert runs_of("migrate") == 1


TRIALS = [download, client_errors, post, poll, fetch, clone, update, database, worker, flaky_test]
TRIALS += [lock, function, crontab, github, gitlab, rerun, migration]


@pytest.mark.parametrize("trial", TRIALS)
def test_a_recipe_works(trial, shell, server):
    trial(shell, server)


def test_the_migration_of_again_keys_is_retried_only_while_it_did_nothing(shell):
    write_program("migrate", "[ $n = 3 ] || exit 75; exit 4")
    for _ in range(2):
        assert shell("export AGAIN_STORE=db\n" + recipe("Migrate", "again-keys")).returncode == 4
    assert runs_of("migrate") == 3


def test_each_recipe_has_a_trial():
    assert len(recipes()) == len(TRIALS)
