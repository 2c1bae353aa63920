"""`again-sim`, and through it the promises of the default policy."""
import csv
import os
import pty
import subprocess
from xml.etree import ElementTree

import pytest
from support import BUILD, ROOT, output_of, run

SIM = BUILD / "bin/again-sim"


def figures(*arguments):
    rows = csv.DictReader(output_of(SIM, "--format", "csv", *arguments).splitlines())
    return {
        row.pop("policy"): {name: float(cell.replace("never", "inf")) for name, cell in row.items()}
        for row in rows
    }


@pytest.mark.parametrize("seed", [1, 2, 3])
@pytest.mark.parametrize(
    "scenario, figure, least, most",
    [
        ("blip", "success_percent", 93, 100),
        ("blip", "attempts_per_call", 1, 2.1),
        ("outage", "attempts_per_call", 1, 1.03),
        ("flaky", "success_percent", 99, 100),
        ("herd", "success_percent", 99, 100),
        ("overload", "recovery_s", 15, 25),
    ],
)
def test_the_default_policy_keeps_its_promises(scenario, figure, least, most, seed):
    assert least <= figures(scenario, "-p", "", "--seed", seed)["default"][figure] <= most


def test_without_a_budget_an_overload_never_ends():
    rows = figures("overload", "-p", "jitter=full", "-p", "attempts=1", "--budget-policy", "off")
    assert rows["jitter=full"]["recovery_s"] == float("inf")
    assert rows["attempts=1"]["recovery_s"] == pytest.approx(20, abs=3)


# Calls and milliseconds from the simulator of AWS's article "Exponential Backoff And Jitter".
# It clamps decorrelated waits after the draw and we before, so that time is not comparable.
@pytest.mark.parametrize(
    "clients, published",
    [
        (10, [(50.6, 378), (50.9, 3536), (42.4, 736), (39.0, 473), (37.7, None)]),
        (50, [(689, 1138), (625, 36642), (347, 4284), (332, 2920), (375, None)]),
        (100, [(2423, 2029), (1854, 63260), (812, 6578), (796, 4921), (1003, None)]),
        (190, [(8007, 3537), (5163, 101128), (1760, 9427), (1772, 7440), (2439, None)]),
    ],
)
def test_contention_reproduces_the_published_table(clients, published):
    rows = figures("contention", "--clients", clients)
    assert list(rows) == ["none", "exponential", "equal", "full", "decorrelated"]
    for row, (calls, time) in zip(rows.values(), published):
        assert list(row) == ["clients", "calls", "time_ms"]
        assert row["calls"] == pytest.approx(calls, rel=0.03)
        assert time is None or row["time_ms"] == pytest.approx(time, rel=0.12)


def test_jitter_flattens_the_waves():
    rows = figures("spread")
    assert list(rows) == [
        "no retry",
        "immediate",
        "fixed",
        "exponential",
        "equal jitter",
        "full jitter",
        "default",
    ]
    assert list(rows["fixed"]) == [
        "success_percent",
        "attempts_per_call",
        "peak_load",
        "recovery_s",
        "p99_s",
    ]
    assert rows["exponential"]["peak_load"] == 10000 > 4 * rows["full jitter"]["peak_load"]


def test_the_seed_alone_decides_the_output():
    first, second, other = (output_of(SIM, "herd", "--seed", seed) for seed in (5, 5, 6))
    assert first == second != other


def test_sizes_take_effect():
    row = figures("brownout", "-p", "attempts=1", "--rate", 200, "--capacity", 100, "--fault", "2m")
    assert row["attempts=1"]["success_percent"] == pytest.approx(50, abs=2)


def test_a_small_brownout_keeps_a_burst_and_shows_it():
    small = ["brownout", "-p", "attempts=1", "--rate", 10, "--capacity", 7, "--fault", "10m"]
    assert figures(*small)["attempts=1"]["success_percent"] == pytest.approx(70, abs=2)
    assert "in bursts of 10," in output_of(SIM, *small)
    assert figures(*small, "--burst", 1)["attempts=1"]["success_percent"] < 45


def test_the_share_of_errors_can_be_chosen():
    row = figures("blip", "-p", "attempts=1", "--errors", 40)["attempts=1"]
    assert row["success_percent"] == pytest.approx(60, abs=2)


def test_a_policy_without_limits_still_ends():
    row = figures("spread", "-p", "attempts=unlimited", "--budget-policy", "off", "--clients", 5)
    assert row["attempts=unlimited"]["success_percent"] == 0


def listed(*arguments):
    return [line.split()[0] for line in output_of(SIM, *arguments).split("\n\n")[0].splitlines()]


def test_alone_it_lists_the_scenarios_that_teach_and_says_where_the_rest_are():
    assert listed() == ["chain", "blip", "overload", "spread", "pool", "batch"]
    assert "--all" in output_of(SIM)


def test_the_full_list_has_the_scenarios_that_the_manual_defines():
    pages = [ROOT / "docs/simulator.md", ROOT / "docs/performance.md"]
    manual = "".join(page.read_text() for page in pages)
    names = listed("--all")
    assert set(names) > {*listed(), "outage", "contention", "stall", "lost", "limit-falls"}
    assert [name for name in names if f"`{name}`" not in manual] == ["custom"]


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (["storm"], "no scenario"),
        (["blip", "--clients", "1000000000"], "1 to 100000"),
        (["blip", "--fault", "1d"], "at most 1h"),
        (["overload", "--rate", "50000", "--runs", "100"], "the limit is"),
        (["contention", "--clients", "100000"], "the limit is"),
        (["herd", "--rate", "5"], "does not apply"),
        (["blip", "--format", "png"], "text|csv|svg|mermaid"),
        (["blip", "-p", "</text><script>"], "expected name=value"),
    ],
)
def test_bad_requests_are_refused(arguments, cause):
    done = run(SIM, *arguments)
    assert (done.returncode, done.stdout) == (2, "") and cause in done.stderr


def test_policy_text_stays_one_label_in_every_format():
    policy, label = "attempts=2,\r\n\vdelay=500µs\n", "attempts=2, delay=500us"
    assert list(figures("herd", "-p", policy)) == [label]
    assert f'line "{label}" [' in output_of(SIM, "herd", "-p", policy, "--format", "mermaid")
    svg = ElementTree.fromstring(output_of(SIM, "brownout", "-p", policy, "--format", "svg"))
    assert {label, "capacity", "fault", "time (seconds)"} <= set(svg.itertext())


@pytest.mark.parametrize("width", [30, 60, 132])
def test_text_fits_the_width(width, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(width))
    text = output_of(SIM, "overload", "--rate", 50, "-p", "attempts=3,delay=10ms,jitter=equal")
    assert max(map(len, text.splitlines())) == width and "\033" not in text


@pytest.mark.parametrize("no_color, coloured", [("", True), ("1", False)])
def test_a_terminal_gets_colour_unless_told_not_to(no_color, coloured):
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [SIM, "herd", "-p", ""],
        stdout=theirs,
        env={"NO_COLOR": no_color, "TERM": "xterm", "COLUMNS": "30"},
    ):
        pass
    assert (b"\033[" in os.read(ours, 4096)) == coloured


def test_the_charts_in_the_readme_are_current(tmp_path):
    output_of(ROOT / "scripts/draw-charts", SIM, tmp_path)
    for name in ("spread.svg", "overload.svg"):
        assert (tmp_path / name).read_text() == (ROOT / "docs" / name).read_text()
