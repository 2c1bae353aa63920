"""Runs a function so that no process and no file outlasts it, however it ends.

There are three processes. The caller only waits. Its child, the keeper, has a session of its own,
so a signal to the caller's group misses it, and it adopts orphans such as PostgreSQL. The keeper's
child does the work. When the work or the caller ends, the keeper ends all of its own descendants.
"""
import ctypes
import os
import select
import shutil
import signal
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from pathlib import Path

PR_SET_CHILD_SUBREAPER = 36


def descendants_of(ancestor):
    children = {}
    for pid in filter(str.isdigit, os.listdir("/proc")):
        with suppress(FileNotFoundError, ProcessLookupError):
            parent = Path(f"/proc/{pid}/stat").read_bytes().rsplit(b") ", 1)[1].split()[1]
            children.setdefault(int(parent), []).append(int(pid))
    found = children.pop(ancestor, [])
    for pid in found:
        found += children.pop(pid, [])
    return found


def signal_each(pids, number):
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)


def reap():
    """Gives the exit codes of the children that have ended, by their ids."""
    codes = {}
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    return codes


def end_descendants():
    """It asks first, since a PostgreSQL that is killed leaves its shared memory behind."""
    for number in [signal.SIGTERM] * 30 + [signal.SIGKILL] * 300:
        reap()
        if not (left := descendants_of(os.getpid())):
            return
        signal_each(left, number)
        signal_each(left, signal.SIGCONT)
        time.sleep(0.1)
    raise RuntimeError(f"these processes do not end: {left}")


def fork(function):
    """The child's exit code is what the function returns."""
    if pid := os.fork():
        return pid
    code = 1
    try:
        code = function() or 0
    except BaseException:
        traceback.print_exc()
    finally:
        os._exit(code)


def keep(work, seconds, lifeline):
    os.setsid()
    assert ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1), 0, 0, 0) == 0
    folder = Path(tempfile.mkdtemp(prefix="again-soak-", dir="/tmp"))
    try:
        folder.chmod(0o711)  # PostgreSQL may run as another user.
        worker, deadline = fork(lambda: work(folder)), time.monotonic() + seconds
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        while not select.select([lifeline], [], [], 0.1)[0]:
            if worker in (codes := reap()):
                return codes[worker] != 0
            assert time.monotonic() < deadline, f"it has not ended within {seconds} s"
        return 1
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)
        end_descendants()
        shutil.rmtree(folder)


def run(work, seconds):
    """Gives `work` a folder and at most that time, and returns an exit code."""
    sys.stdout.reconfigure(line_buffering=True)
    lifeline, held_end = os.pipe()
    keeper = fork(lambda: os.close(held_end) or keep(work, seconds, lifeline))
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: os.write(held_end, b"."))
    return int(os.waitpid(keeper, 0)[1] != 0)
