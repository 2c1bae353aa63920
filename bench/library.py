"""The cost of a call that succeeds at once."""
import os
import subprocess
from pathlib import Path

from measure import HERE, medians, printed_by, show_ratio


def run(build: Path) -> None:
    debian_go = {"GO111MODULE": "off", "GOPATH": "/usr/share/gocode", "GOCACHE": f"{build}/go"}
    subprocess.run(["go", "build", "-o", build / "backoff", HERE / "peers/backoff.go"],
                   env={**os.environ, **debian_go}, check=True)
    plain, backoff = medians(printed_by(build / "bench/bench_call"), printed_by(build / "backoff"))
    show_ratio("again_run", plain, "cenkalti/backoff", backoff, "ns", at_most=0.5)
