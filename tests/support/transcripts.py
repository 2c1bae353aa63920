"""Follows a page of the manual as a reader would: saves its files, and types its commands.

A block is saved if the sentence before it ends in "as `NAME`:". The `console` blocks run in one
shell, and each command must succeed and print what the page shows. There, "..." stands for any
text within a line, and a duration for any duration. The page's ports are replaced by free ones.
"""
import os
import re
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from servers import free_port

PORTS = re.compile(r"\b(?:808\d|900\d|6379)\b")
DURATION = r"(?<=in )\d[\d.]*(?:[num]?s)\b"
SEPARATOR = "\x1e"
# A reader is slow enough for a server to start listening, and for a log to be written.
PRELUDE = r"""
exec 2>&1
trap 'jobs -pr | xargs -r kill 2>/dev/null || :; wait' EXIT
await_listening() {
    for _ in {1..600}; do
        ls -l /proc/$1/fd 2>/dev/null |
            grep -qFf <(awk '$4 == "0A" { print "socket:[" $10 "]" }' /proc/net/tcp*) && return
        kill -0 $1
        sleep 0.05
    done
    return 1
}
await_text() { for _ in {1..600}; do grep -q "$1" $2 && return; sleep 0.05; done; return 1; }
"""


def with_free_ports(text):
    ports = {port: str(free_port()) for port in set(PORTS.findall(text))}
    return PORTS.sub(lambda found: ports[found[0]], text)


def files_in(text):
    return dict(re.findall(r"(?ms)as\s`([^`\n]+)`:\n\n```\w*\n(.*?)^```", text))


def steps_in(text):
    """Each command, with its continuation lines, and the output that follows it."""
    blocks = "".join(re.findall(r"(?ms)^```console\n(.*?)^```", text))
    return re.findall(r"(?m)^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", blocks)


def as_typed(command):
    """A command in the background is a server, unless the page calls it `client`."""
    if log := re.match(r"again-proxy .* 2>(\S+) &", command):
        # Its admin port opens first, and before it runs the log may be an earlier proxy's.
        return f"{command}\nawait_listening $!\nawait_text 'listening on' {log[1]}"
    if re.search(r" & (?!client=)\w+=\$!$", command):
        return f"{command}\nawait_listening $!"
    if log := re.fullmatch(r"cat (\S+\.log)", command):
        return f"await_text . {log[1]}\n{command}"
    return command


def shows(expected, printed):
    pieces = re.sub(DURATION, "TIME", expected.rstrip("\n")).split("...")
    pattern = ".*".join(map(re.escape, pieces))
    return re.fullmatch(pattern, re.sub(DURATION, "TIME", printed.rstrip("\n")))


def follow(text, prefix):
    """Uses the programs and the practice services that are installed under `prefix`."""
    for service in prefix.glob("share/doc/again/examples/practice*.py"):
        shutil.copy(service, ".")
    for name, content in files_in(text).items():
        Path(Path(name).name).write_text(content)
    steps = steps_in(text)
    assert steps, "there is nothing to type"
    script = "".join(f"{as_typed(command)}\nprintf '{SEPARATOR}'\n" for command, _ in steps)
    # This Python has the packages that the pages ask for.
    path = f"{prefix}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}"
    with subprocess.Popen(
        ["bash", "-ec", PRELUDE + script],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        text=True,
        env={**os.environ, "PATH": path},
        start_new_session=True,
    ) as shell:
        try:
            outputs = shell.communicate(timeout=120)[0].split(SEPARATOR)
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)
            raise
    for (command, expected), printed in zip(steps, outputs):
        assert shows(expected, printed), f"$ {command}\n{printed}\nThe page shows:\n{expected}"
    assert shell.returncode == 0, f"this failed: {steps[len(outputs) - 1][0]}"
