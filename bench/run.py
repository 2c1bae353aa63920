"""Runs the benchmarks, or the named ones. Usage: run.py BUILD_DIRECTORY [NAME...]"""
import sys
from pathlib import Path

import command
import http_client
import keys
import library
import proxy
import simulator

BENCHMARKS = {
    "library": library.run,
    "simulator": simulator.run,
    "command": command.run,
    "http": http_client.run,
    "keys": keys.run,
    "proxy": proxy.run,
}

for name in sys.argv[2:] or BENCHMARKS:
    if name not in BENCHMARKS:
        sys.exit(f"there is no benchmark {name}; choose from {', '.join(BENCHMARKS)}")
    BENCHMARKS[name](Path(sys.argv[1]).resolve())
