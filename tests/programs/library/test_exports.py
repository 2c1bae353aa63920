"""Each library exports what its header declares, and nothing else."""
import re

from support import BUILD, ROOT, SANITIZERS, output_of

LIBRARIES = {
    "core.h again.h guards.h http.h": ["again"],
    "curl.h": ["again-curl"],
    "fleet.h": ["again-fleet"],
    "keys.h": ["again-keys", "again-keys-sqlite", "again-keys-postgres"],
}


def declared_in(header):
    code = re.sub(r"(?s)/\*.*?\*/", "", (ROOT / "include/again" / header).read_text())
    return set(re.findall(r"(?m)^(?!typedef|static)(?:\w[\w *]*?)?\b(again_\w+)\(", code))


def symbols_of(library, *flags):
    lines = output_of("nm", "--defined-only", *flags, BUILD / "lib" / library).splitlines()
    return {words[2] for words in map(str.split, lines) if len(words) == 3 and words[1] != "A"}


def test_the_exports_are_the_declared_functions():
    for headers, names in LIBRARIES.items():
        exported = set().union(*(symbols_of(f"lib{name}.so", "--dynamic") for name in names))
        public = {one for one in exported if not one.startswith("again_keys_private_")}
        assert public == set().union(*map(declared_in, headers.split()))


def test_sonames_have_a_version_and_static_libraries_keep_to_their_prefix():
    for name in sum(LIBRARIES.values(), []):
        assert f"[lib{name}.so.1]" in output_of("readelf", "-d", BUILD / f"lib/lib{name}.so")
        assert all("again_" in one for one in symbols_of(f"lib{name}.a", "--extern-only"))


if not SANITIZERS:

    def test_the_core_and_the_command_need_only_libc():
        for path in ("lib/libagain.so", "bin/again"):
            needed = re.findall(r"NEEDED.*\[(\w+)", output_of("readelf", "-d", BUILD / path))
            assert needed == ["libc"]
