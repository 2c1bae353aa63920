"""What the whole-program tests share."""
import json
import os
import select
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("AGAIN_BUILD", ROOT / "build"))
AGAIN = str(BUILD / "bin/again")


def cmake_setting(name):
    lines = (BUILD / "CMakeCache.txt").read_text().splitlines()
    return next(line.split("=", 1)[1] for line in lines if line.startswith(name + ":"))


SANITIZERS = cmake_setting("AGAIN_SANITIZE")
CC = [cmake_setting("CMAKE_C_COMPILER"), *([f"-fsanitize={SANITIZERS}"] if SANITIZERS else [])]


def run(*command, **options):
    defaults = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "timeout": 60}
    if "input" not in options:
        defaults["stdin"] = subprocess.DEVNULL
    return subprocess.run([str(word) for word in command], **{**defaults, **options})


def output_of(*command, **options):
    done = run(*command, **options)
    assert done.returncode == 0, f"{done.stdout}\n{done.stderr}"
    return done.stdout


def again(*arguments, **options):
    """Runs the command with no waits between attempts, unless the arguments set some."""
    return run(AGAIN, "-p", "delay=0", *arguments, **options)


def start(*arguments, **options):
    defaults = {
        "stdin": subprocess.DEVNULL,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
        "text": True,
    }
    return subprocess.Popen([AGAIN, "-p", "delay=0", *arguments], **{**defaults, **options})


def script(body):
    """A shell command in which $n counts its own runs."""
    return ["sh", "-c", f"echo >>runs; n=$(wc -l <runs); {body}"]


def runs():
    return len(text_of("runs"))


def shell(line, **options):
    """A bash command line in which `again` has no waits between attempts."""
    return run("bash", "-c", f'again() {{ "{AGAIN}" -p delay=0 "$@"; }}; {line}', **options)


def text_of(name):
    return Path(name).read_text() if Path(name).exists() else ""


def state_of(task):
    """The kernel's letter for a process or a thread. One that has gone counts as a zombie."""
    try:
        return Path(f"/proc/{int(task)}/stat").read_text().rsplit(") ", 1)[1][0]
    except (FileNotFoundError, ProcessLookupError):
        return "Z"


def is_alive(pid):
    return state_of(pid) != "Z"


def peak_kib(*command, **options):
    """Runs a command, and returns how it ended and the most memory that it held."""
    done = run("/usr/bin/time", "-f", "%M", "-o", "peak", *command, **options)
    return done, int(text_of("peak").split()[-1])


def wait_until(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


def peak_kib_of(process):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0])


class Driver:
    """One of the programs in tests/support/drivers."""

    def __init__(self, name, **defaults):
        self.defaults = defaults
        self.process = subprocess.Popen(
            [BUILD / "tests" / name], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )

    def __call__(self, **order):
        for name, values in {**self.defaults, **order}.items():
            for value in values if isinstance(values, list) else [values]:
                self.process.stdin.write(os.fsencode(f"{name}={value}\0"))
        self.process.stdin.write(b"\0")
        self.process.stdin.flush()
        assert select.select([self.process.stdout], [], [], 90)[0], "the driver hangs"
        return SimpleNamespace(**json.loads(self.process.stdout.readline()))

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        self.process.stdin.close()
        try:
            assert self.process.wait(10) == 0
        finally:
            self.process.kill()
