"""`again`: a descendant that runs as another user, and so cannot be signalled."""
import os
import signal

import pytest
from support import AGAIN, is_alive, run, text_of

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can change users")

AS_NOBODY = "setpriv --reuid=65534"
AWAIT_NOBODY = """for i in $(seq 2000); do
    grep -q ^Uid:.65534 /proc/$!/status && break; sleep 0.01; done"""


def again_without_power(*arguments):
    """Without CAP_KILL, root may signal only its own processes, like anyone else."""
    with open("said", "w") as said:
        launcher = ["setpriv", "--bounding-set=-kill", AGAIN, "-d", "0", "-k", "100ms"]
        return run(*launcher, *arguments, stdout=said, stderr=said).returncode


@pytest.mark.parametrize(
    "flags, start",
    [([], "{} & echo $! >pid; " + AWAIT_NOBODY), (["-T", "1500ms"], "echo $$ >pid; exec {}")],
    ids=["left behind", "timed out"],
)
def test_the_next_attempt_waits_for_it(flags, start):
    first = start.format(f"{AS_NOBODY} sleep 2.2")
    body = f"if [ $AGAIN_ATTEMPT = 1 ]; then {first}; false; else [ ! -d /proc/$(cat pid) ]; fi"
    assert again_without_power("-a", "2", *flags, "-c", body) == 0, text_of("said")
    assert f"cannot signal process {int(text_of('pid'))}" in text_of("said")


@pytest.mark.parametrize("limit", ["--timeout", "--stall", "--deadline"])
def test_a_time_limit_ends_the_run_rather_than_overlap(limit):
    status = again_without_power(limit, "1s", "-c", f"echo $$ >>pids; exec {AS_NOBODY} sleep 60")
    (pid,) = text_of("pids").split()
    assert status == 124 and is_alive(pid) and "still running" in text_of("said")
    os.kill(int(pid), signal.SIGKILL)
