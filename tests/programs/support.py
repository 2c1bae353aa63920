"""What the whole-program tests share."""
import os
import subprocess
import time
from pathlib import Path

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
    defaults = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE,
                "text": True}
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


def is_alive(pid):
    try:
        return Path(f"/proc/{int(pid)}/stat").read_text().rsplit(") ", 1)[1][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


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
