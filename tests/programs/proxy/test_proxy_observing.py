"""An operator can see why: the log, the metrics by route, and the alerts."""
import json
import re
from pathlib import Path

import pytest
from proxied import log_lines, shop_flags
from scripted import hang, raw, reply, reset
from servers import free_port
from support import ROOT, output_of, wait_until

ALERTS = ROOT / "tools/again-proxy/prometheus/again-proxy-alerts.yaml"
TRACE, PARENT = "0123456789abcdef" * 2, "00000000000000a1"


@pytest.fixture
def shop(proxy):
    return proxy(*shop_flags())


def test_the_log_lists_what_failed_in_order(server, shop):
    server.script(reply(503), hang, reply(), reset, raw(b"not HTTP\r\n\r\n"), reply())
    shop.post(None, target="/search"), shop.ask(), shop.ask("GET", "/health")
    assert [(line["route"], line.get("failures")) for line in log_lines(3)] == [
        ("search", ["503", "timeout"]),
        ("default", ["reset", "bad-reply"]),
        ("health", None),
    ]


def test_the_log_keeps_the_first_failures_of_a_long_call(proxy):
    flags = ["-p", "attempts=40", "--budget-policy", "off", "--access-log", "access.log"]
    proxy(*flags, upstream=f"http://127.0.0.1:{free_port()}").ask()
    (line,) = log_lines(1)
    assert (line["attempts"], line["failures"]) == (40, ["connect"] * 32)


def test_a_request_id_stays_text_even_when_the_request_is_refused(shop):
    shop.post(None, target="/payments/7", headers={"x-request-id": 'a","b\\\xff'})
    shop.ask("GET", "/", {"X-Request-Id": "a" * 5000}), shop.ask()
    assert [line.get("request_id") for line in log_lines(3)] == ['a","b\\\xff', "a" * 1024, None]


def test_only_a_valid_traceparent_gives_a_trace_id(shop):
    valid = [f"00-{TRACE}-{PARENT}-01", f"01-{TRACE}-{PARENT}-00", f"01-{TRACE}-{PARENT}-01-more"]
    invalid = [
        "",
        TRACE,
        f"00-{TRACE}",
        f"00-{TRACE}-{PARENT}-",
        f"00-{TRACE}-{PARENT}-01-",
        f"01-{TRACE}-{PARENT}-01x",
        f"ff-{TRACE}-{PARENT}-01",
        f"00-{TRACE}0-{PARENT}-01",
        f"00-{TRACE.upper()}-{PARENT}-01",
        f"00-{'0' * 32}-{PARENT}-01",
        f"00-{TRACE}-{'0' * 16}-01",
    ]
    for value in valid + invalid:
        shop.ask("GET", "/", {"traceparent": value})
    logged = [line.get("trace_id") for line in log_lines(len(valid + invalid))]
    assert logged == [TRACE] * len(valid) + [None] * len(invalid)


def test_metrics_count_by_route_and_in_all(server, shop):
    server.script(reply(503), reset, reply(), reply(404))
    shop.post(None, target="/search"), shop.ask(), shop.post(None, target="/payments/7")
    expected = {
        "route_requests_total{route=search,status=200}": 1,
        "route_requests_total{route=default,status=404}": 1,
        "route_requests_total{route=payments,status=400}": 1,
        "route_attempts_total{route=search}": 3,
        "route_attempts_total{route=payments}": 0,
        "route_retries_total{route=search,cause=503}": 1,
        "route_retries_total{route=search,cause=reset}": 1,
        "route_stops_total{route=search,reason=succeeded}": 1,
        "route_stops_total{route=default,reason=permanent}": 1,
        "route_latency_seconds_bucket{route=search,le=+Inf}": 1,
        "route_latency_seconds_count{route=feed}": 0,
        "route_breaker_open{route=search}": 0,
        "attempts_total": 4,
        "retries_total": 2,
        "latency_seconds_count": 3,
        "reloads_total": 0,
    }
    wait_until(lambda: expected.items() <= shop.metrics().items())
    assert 46 < shop.metrics()["route_budget_available{route=search}"] < 50


def test_promtool_accepts_the_page_and_it_has_every_series_of_the_alerts(server, shop):
    for status in 503, 429:
        server.script(reply(status))
        shop.post(None, target="/search")
        series = f"route_requests_total{{route=search,status={status}}}"
        wait_until(lambda: series in shop.metrics())
    page = shop.admin("/metrics").body.decode()
    output_of("promtool", "check", "metrics", input=page)
    used = re.findall(r'(again_proxy_\w+)(?:\{(\w+)=~?"(.*?)"\})?', ALERTS.read_text())
    assert len(used) >= len(TROUBLES)
    for name, label, values in used:
        if "grpc" in name:  # test_proxy_grpc.py makes the calls for these
            continue
        for value in values.split("|"):
            rest = rf'\{{.*\b{label}="{value}"' if label else "[ {]"
            assert re.search(f"(?m)^{name}{rest}", page), (name, value)


# For each alert, a series with its values by the minute when all is well, and when it is not.
STEADY, RISING = "7+0x20", "0+10x20"
TROUBLES = {
    "KeysInDoubt": ("keys_in_doubt", "0+0x20", "1+0x20"),
    "StoreDown": ("store_up", "1+0x20", "0+0x20"),
    "BudgetSpent": ('route_stops_total{route="a",reason="budget"}', STEADY, RISING),
    "BreakerOpen": ('route_breaker_open{route="a"}', "0+0x20", "1+0x20"),
    "Errors": ('route_requests_total{route="a",status="503"}', "0+4x20", RISING),
    "GrpcErrors": ('route_grpc_calls_total{route="a",status="UNAVAILABLE"}', "0+4x20", RISING),
    "LogLinesLost": ("log_lines_lost_total", STEADY, RISING),
    "ReloadFailed": ("last_reload_ok", "1+0x20", "0+0x20"),
    "ConnectionsRefused": ('problems_total{type="too-many-connections"}', STEADY, RISING),
    "UpstreamUnreachable": ('problems_total{type="upstream-unreachable"}', STEADY, RISING),
    "Outage": ('route_concurrency_state{route="a",state="down"}', "0+0x14 1", "1+0x20"),
    "Overload": ('route_concurrency_state{route="a",state="overloaded"}', "0+0x12 1+0x2", "1+0x20"),
    # A burst of throttles that has passed needs nobody.
    "Throttled": ('route_requests_total{route="b",status="429"}', "0+0x11 9+0x8", RISING),
    # A replica that restarts is out for a short while.
    "EndpointOut": ('endpoint_in_service{upstream="u",endpoint="e"}', "1+0x12 0+0x2", "0+0x20"),
}


def promtool_case(trouble):
    values = {row[0]: row[2 if name == trouble else 1] for name, row in TROUBLES.items()}
    values['route_requests_total{route="a",status="200"}'] = "0+100x20"
    values['route_grpc_calls_total{route="a",status="OK"}'] = "0+100x20"
    values['route_requests_total{route="busy",status="200"}'] = "0+10000x20"
    firing = [{"labels": f'{{alertname="AgainProxy{trouble}"}}', "value": 1}] if trouble else []
    query = 'count by (alertname) (ALERTS{alertstate="firing"})'
    return {
        "interval": "1m",
        "input_series": [{"series": f"again_proxy_{s}", "values": v} for s, v in values.items()],
        "promql_expr_test": [{"expr": query, "eval_time": "15m", "exp_samples": firing}],
    }


def test_each_alert_fires_for_its_own_trouble_and_no_other():
    output_of("promtool", "check", "rules", "--lint-fatal", ALERTS)
    assert re.findall(r"alert: AgainProxy(\w+)", ALERTS.read_text()) == list(TROUBLES)
    cases = [promtool_case(trouble) for trouble in [None, *TROUBLES]]
    Path("cases.json").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": cases}))
    output_of("promtool", "test", "rules", "cases.json")


def test_the_example_and_the_alerts_are_installed(installation):
    installed = {path.name for path in installation.glob("share/doc/*/examples/*")}
    assert {"shop.yaml", ALERTS.name} <= installed
