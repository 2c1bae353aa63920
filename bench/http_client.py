"""libagain-curl beside bare libcurl."""
import subprocess
from pathlib import Path

from measure import show_ratio
from servers import nginx

SMALL_REPLY = 'location / { return 200 "hello, world\\n"; }'


def run(build: Path) -> None:
    with nginx(build, SMALL_REPLY) as port:
        command = [str(build / "bench/bench_request"), f"http://127.0.0.1:{port}/"]
        pairs = [
            [
                float(word) / 1000
                for word in subprocess.check_output(command, env={"no_proxy": "*"}).split()
            ]
            for _ in range(5)
        ]
    ours, bare = sorted(pairs, key=lambda pair: pair[0] / pair[1])[2]
    show_ratio("again_curl_perform", ours, "curl_easy_perform", bare, "us", at_most=1.1)
