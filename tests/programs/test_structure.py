"""The parts of each program and library depend on each other in one direction only."""
import graphlib
import json
import re

import pytest
from support import BUILD, ROOT, output_of


def includes(folder_name):
    """Maps each module, which is a source file with its header, to the modules that it includes."""
    sources = ROOT / folder_name

    def module(path):
        return str(path.resolve().relative_to(sources).with_suffix(""))

    graph = {}
    for path in sources.rglob("*.[ch]"):
        names = re.findall(r'(?m)^\s*#\s*include\s*["<](.+?)[">]', path.read_text())
        places = [folder / name for name in names for folder in (path.parent, sources)]
        others = {module(place) for place in places if place.exists()} - {module(path)}
        graph.setdefault(module(path), set()).update(others)
    return graph


@pytest.mark.parametrize("part", ["proto/", "upstream/", "keys/"])
def test_a_part_never_includes_the_exchange_even_through_another(part):
    graph = includes("tools/again-proxy")
    reached = {name for name in graph if name.startswith(part)}
    assert reached and any(name.startswith("exchange/") for name in graph)
    for _ in graph:
        reached |= {other for name in reached for other in graph[name]}
    assert [name for name in reached if name.startswith("exchange/")] == []


def test_nothing_outside_the_app_of_the_proxy_includes_it():
    graph = includes("tools/again-proxy")
    users = {name for name in graph if any(other.startswith("app/") for other in graph[name])}
    assert {name.split("/")[0] for name in users} == {"app"}


@pytest.mark.parametrize("program", ["again", "again-keys", "again-proxy", "again-sim"])
def test_includes_form_no_circle(program):
    graph = includes(f"tools/{program}")
    assert any(graph.values())
    graphlib.TopologicalSorter(graph).prepare()  # raises an error that names the circle


def library_calls():
    """Maps each source file of the libraries to the files whose functions or data it uses."""
    # The compile commands leave out the objects of files that have since been removed.
    commands = json.loads((BUILD / "compile_commands.json").read_text())
    owners, used = {}, {}
    for one in commands:
        if found := re.search(r"-o (\S*CMakeFiles/\S+-objects\.dir/(\S+)\.o) ", one["command"]):
            lines = output_of("nm", "-gP", found[1], cwd=one["directory"]).splitlines()
            kinds = dict(line.split()[:2] for line in lines)
            used[found[2]] = {name for name, kind in kinds.items() if kind == "U"}
            owners.update({name: found[2] for name, kind in kinds.items() if kind != "U"})
    return {file: {owners[name] for name in names & owners.keys()} for file, names in used.items()}


def test_the_files_of_the_libraries_call_each_other_in_no_circle():
    graph = library_calls()
    sources = ROOT / "src"
    assert set(graph) == {str(path.relative_to(sources)) for path in sources.rglob("*.c")}
    assert "core/call.c" in graph["posix/run.c"]
    graphlib.TopologicalSorter(graph).prepare()  # raises an error that names the circle


def test_the_libraries_have_no_circle_through_a_header_either():
    """Inline functions and structs leave no symbols, so a header counts as part of its file."""
    graph = includes("src")
    for file, others in library_calls().items():
        graph[file.removesuffix(".c")] |= {other.removesuffix(".c") for other in others}
    graphlib.TopologicalSorter(graph).prepare()
