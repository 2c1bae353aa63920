"""Each exported function has an installed manual page."""
import re
import subprocess

import pytest
from support import BUILD, ROOT, output_of


def exported_functions():
    symbols = output_of("nm", "--dynamic", "--defined-only", *BUILD.glob("lib/libagain*.so"))
    return re.findall(r"(?m) T (again_(?!keys_private_)\w+)$", symbols)


@pytest.fixture(scope="module")
def manual(installation):
    return installation / "share/man"


def entry_of(function, manual):
    """The function's part of its rendered page. Mandoc follows a link from the manual's root."""
    page = output_of("mandoc", "-Tascii", "-Owidth=999", f"man3/{function}.3", cwd=manual)
    page = re.sub(r".\x08", "", page)
    entry = re.search(rf"(?m)^   (\w[\w *]*?) ?\b{function} \(.*\n((?:    .*\n|\n)+)", page)
    assert entry, f"the page for {function} does not describe it"
    return entry[1], " ".join(entry[2].split())


def test_each_exported_function_is_described_with_its_result(manual):
    functions = exported_functions()
    assert {"again_run", "again_fleet_open"} <= set(functions)
    for function in functions:
        result_type, text = entry_of(function, manual)
        assert not text.startswith("Return"), function
        assert bool(re.search(r" Return(s| values) ", text)) == (result_type != "void"), function


def test_the_overview_names_every_page_and_no_page_has_a_foreign_name(manual):
    names = {path.stem for path in manual.glob("man3/*")}
    assert {name for name in names if not name.startswith(("again_", "again-"))} == {"libagain"}
    overview = (manual / "man3/libagain.3").read_text().replace("\\-", "-")
    assert set(re.findall(r"(again-\w+)\(3\)", overview)) == {one for one in names if "-" in one}


def test_without_doxygen_the_pages_are_left_out_unless_every_part_is_required():
    configure = ["cmake", "-S", ROOT, "-B", "out", "-DAGAIN_DOXYGEN=OFF", "-DAGAIN_TESTS=OFF"]
    assert "Left out: the section 3 manual pages, for want of doxygen" in output_of(*configure)
    refused = subprocess.run([*configure, "-DAGAIN_REQUIRE_ALL=ON"], capture_output=True, text=True)
    assert refused.returncode != 0 and "doxygen" in refused.stderr
