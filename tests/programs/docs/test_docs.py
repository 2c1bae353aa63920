"""The examples run: the demo, and the fenced blocks in the README and docs/."""
import os
import re

import pytest
from c_examples import LIBRARIES, run_example
from scripted import reply
from servers import free_port
from support import BUILD, ROOT, output_of, run

# The blocks of a tutorial or a recipe build on each other, so those pages have their own tests.
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if not page.name.startswith(("tutorial-", "recipes"))
]


def blocks(language):
    for page in PAGES:
        found = re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())
        yield from (pytest.param(code, id=f"{page.stem}-{n}") for n, code in enumerate(found, 1))


@pytest.mark.parametrize("code", blocks("c"))
def test_c_examples(pkg_config, server, code):
    run_example(code, pkg_config(*LIBRARIES), server)


@pytest.fixture
def shell(server, monkeypatch):
    """In a git repository, with a service, and with ports of our own."""
    monkeypatch.setenv("PATH", f"{BUILD}/bin:{os.environ['PATH']}")
    output_of("git", "init")
    server.script(reply(201, b"order 1\n"))
    port = free_port()

    def run_lines(text):
        text = text.replace("http://127.0.0.1:9000", server.url).replace(":8080", f":{port}")
        return output_of("bash", "-ec", f"trap 'jobs -p | xargs -r kill; wait' EXIT\n{text}")

    return run_lines


@pytest.mark.parametrize("code", blocks("sh"))
def test_shell_examples(shell, code):
    shell(code)


@pytest.mark.parametrize("code", blocks("console"))
def test_transcripts(shell, code):
    lines = code.splitlines()
    commands = "\n".join(line[2:] for line in lines if line.startswith("$ "))
    printed = shell(f"exec 2>&1\n{commands}").splitlines()
    assert printed == [line for line in lines if not line.startswith("$ ")]


def test_the_demo_heals_from_c_and_the_shell_books_no_order_twice_and_ends_a_storm():
    done = run(ROOT / "examples/demo", BUILD)
    naive, proxied = re.findall(r"200 orders placed, (\d+) booked", done.stdout)
    assert done.stdout.count("hello from the flaky service") == 2
    assert done.returncode == 0 and int(naive) > int(proxied) == 200
    alone, behind_proxy = re.findall(r"fast again .* (\d+)% .* (\d+)%", done.stdout)[-1]
    if "The machine is too busy" in done.stdout:
        pytest.skip("the storm's clients could not keep to their schedule")
    assert int(alone) < 10 and int(behind_proxy) > 50
