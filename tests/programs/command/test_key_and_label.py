"""`--key` and `--label`."""
import json

import pytest
from support import BUILD, again, runs, script, text_of


@pytest.mark.parametrize("given", ["job 7/a", " job-7\r\n", "k" * 255], ids=len)
def test_every_attempt_gets_the_key(given):
    again("--key", given, "-a", "2", "-c", 'echo "$AGAIN_KEY" >>keys; false')
    assert text_of("keys").splitlines() == [given.strip()] * 2


@pytest.mark.parametrize(
    "flag, value, why",
    [
        ("--key", "", "is a variable unset?"),
        ("--key", "a\r\nHost: b", "control character"),
        ("--key", "café", "ASCII"),
        ("--key", "k" * 256, "the most is 255"),
        ("--label", " ", "is a variable unset?"),
        ("--label", "l" * 201, "the most is 200"),
    ],
)
def test_a_bad_value_is_refused(flag, value, why):
    done = again(flag, value, *script("true"))
    assert (done.returncode, runs()) == (125, 0) and why in done.stderr


@pytest.mark.parametrize(
    "label, shown",
    [
        ("é 100%s", "é 100%s"),
        ('a"\nagain: \x1b\x9b', r'a"\x0aagain: \x1b\xc2\x9b'),
        ("\x01" * 200, r"\x01" * 200),
    ],
    ids=["plain", "controls", "longest"],
)
def test_the_label_is_text_in_each_message_and_each_line_of_the_report(label, shown):
    done = again("--label", label, "-a", "2", "--report", "report", "false")
    lines = done.stderr.splitlines()
    assert [line.startswith(f"again: [{shown}] ") for line in lines] == [True] * 2
    assert [json.loads(line)["label"] for line in text_of("report").splitlines()] == [label] * 3


def test_runs_with_labels_share_a_report_and_one_without_starts_it_anew():
    def labels():
        return [json.loads(line).get("label") for line in text_of("report").splitlines()]

    inner = [BUILD / "bin/again", "--label", "inner", "--report", "report", "true"]
    again("--label", "outer", "--report", "report", *inner)
    again("--label", "last", "--report", "report", "true")
    assert labels() == ["inner"] * 2 + ["outer"] * 2 + ["last"] * 2
    again("--report", "report", "true")
    assert labels() == [None] * 2
