"""Runs the benchmarks, or the named ones. Usage: run.py BUILD_DIRECTORY [NAME...]"""
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import command
import fleet
import grpc_blip
import http2
import http_client
import keys
import library
import migration
import overload
import proxy
import rate
import replicas
import simulator
import writes

BENCHMARKS: dict[str, Callable[[Path], None]] = {
    "library": library.run,
    "simulator": simulator.run,
    "command": command.run,
    "http": http_client.run,
    "keys": keys.run,
    "migration": migration.run,
    "proxy": proxy.run,
    "http2": http2.run,
    "overload": overload.run,
    "grpc": grpc_blip.run,
    "rate": rate.run,
    "replicas": replicas.run,
    "writes": writes.run,
    "fleet": fleet.run,
}
CHOICES = BENCHMARKS | {f"proxy.{row}": partial(proxy.run, rows=[row]) for row in proxy.ROWS}
CHOICES |= {f"http2.{row}": partial(http2.run, rows=[row]) for row in http2.ROWS}
CHOICES |= {f"overload.{row}": partial(overload.run, rows=[row]) for row in overload.ROWS}
CHOICES |= {f"replicas.{row}": partial(replicas.run, rows=[row]) for row in replicas.ROWS}

for name in sys.argv[2:] or BENCHMARKS:
    if name not in CHOICES:
        sys.exit(f"there is no benchmark {name}; choose from {', '.join(CHOICES)}")
    CHOICES[name](Path(sys.argv[1]).resolve())
