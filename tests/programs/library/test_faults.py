"""Each allocation and each system call fails in turn. support/faults has what must hold."""
import re
from collections import Counter
from pathlib import Path

import pytest
from scripted import reply
from support import BUILD, SANITIZERS, output_of, text_of

FAULTS = BUILD / "tests/faults_driver"
BODY, TAG = b"0123456789", {"ETag": '"v"'}
# These cannot fail as they are used, or give something up, so a faked failure is itself a leak.
CERTAIN = re.compile(
    r"(close|unlink|munmap|brk|futex|rt_sig\w+|get\w*id|clock_gettime)\(|.*F_UNLCK"
)


@pytest.fixture(params=["core", "http", "sqlite", "postgres"])
def story(request, server):
    seen = Counter()

    def answer(asked):
        seen[asked.target] += 1
        if "Range" in asked.headers:
            first = int(asked.headers["Range"][6:-1])
            step = reply(206, BODY[first:], {**TAG, "Content-Range": f"bytes {first}-9/10"})
        elif seen[asked.target] == 1 and asked.target.startswith("/keyed"):
            step = reply(503, b"busy", {"Folded": "a\r\n b"})
        else:
            step = reply(200, BODY, TAG, cut_after=4 if asked.target.startswith("/cut") else None)
        return step(asked)

    if request.param == "postgres":
        store = request.getfixturevalue("postgres_store")
        with store.driver():
            yield ["keys", store.place]
    elif request.param == "sqlite":
        yield ["keys", ""]
    else:
        yield [request.param, server.script(answer)]
    assert all(count == 1 for target, count in seen.items() if target.startswith("/write"))
    assert not list(Path().glob("*-*.??????")), "a budget's draft was left"


@pytest.mark.exhaustive
def test_allocations(story):
    outcomes = output_of(FAULTS, *story, timeout=300).split()
    print(len(outcomes) - 1, "allocations")
    assert "failed" in outcomes and outcomes[-1] == "worked"


def calls_in_trouble(trace):
    """Each as its name, and its number among all calls of that name."""
    counts = Counter()
    for line, name in re.findall(r"(?m)^((\w+)\(.*)", trace):
        counts[name] += 1
        if counts["getppid"] == 1 and not CERTAIN.match(line):
            yield name, counts[name]


if not SANITIZERS:  # they have system calls of their own, and refuse a tracer

    @pytest.mark.exhaustive
    def test_system_calls(story):
        assert output_of("strace", "-o", "trace", FAULTS, *story, "clean") == "worked\n"
        calls = list(calls_in_trouble(text_of("trace")))
        outcomes = set()
        for name, number in calls:
            fault = ["-e", f"trace={name}", "-e", f"inject={name}:error=EIO:when={number}"]
            outcomes.add(
                output_of("strace", "-o", "trace", *fault, FAULTS, *story, f"{name}-{number}")
            )
        print(len(calls), "system calls")
        assert "failed\n" in outcomes
