import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def run(*command, **environment):
    done = subprocess.run(
        [str(word) for word in command],
        env={**os.environ, "MAKEFLAGS": "", **{k: str(v) for k, v in environment.items()}},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def make(target, where=ROOT, **settings):
    return run("make", "-C", where, target, *(f"{k}={v}" for k, v in settings.items()))
