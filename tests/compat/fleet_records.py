"""A fleet's records on its server, as a dictionary of hashes."""
import json
import shutil

from support import output_of

BUDGET, RATE = "again:shop:budget:default", "again:shop:rate:default"
CALLERS, THROTTLED_CALLER = "again:shop:callers:default", {"X-API-Key": "busy"}
GUARDS = ["--budget-policy", "reserve=12,refill=unlimited,hold=off", "--rate", "auto"]
CLIENT = shutil.which("valkey-cli") or "redis-cli"


def fleet_flags(port):
    return ["--fleet", f"redis://127.0.0.1:{port}", "--fleet-name", "shop", *GUARDS]


def command(port, *words):
    return output_of(CLIENT, "-h", "127.0.0.1", "-p", port, "--raw", *words).splitlines()


def read_record(port, key):
    words = command(port, "HGETALL", key)
    return dict(zip(words[::2], words[1::2]))


def restore_fleet(port, fixture):
    """Moves the instants in each record, so that it reads as just written by its one host.

    A host that has posted no news counts as having left."""
    now = int(command(port, "TIME")[0]) * 1000
    records = json.loads(fixture.read_text())
    for key, record in records.items():
        (host,) = [name for name in record if name.startswith("host:")]
        heard = int(record[host].split()[0])
        for name in record.keys() & {"debt_at", "paused_until", "wave_at"}:
            record[name] = int(record[name]) + (now - heard if int(record[name]) else 0)
        if f"news:{host}" in record:
            for name in host, f"news:{host}":
                record[name] = f"{now} {record[name].partition(' ')[2]}"
        command(port, "HSET", key, *(word for field in record.items() for word in field))
    return records
