"""Builds the programs in programs/, which check that a fixture opens whole, or write one."""
from pathlib import Path

from support import BUILD, CC, ROOT, output_of

SOURCES = Path(__file__).parent / "programs"
LIBRARIES = ["again-keys-postgres", "again-keys-sqlite", "again-keys", "again"]


class Programs:
    def __init__(self, folder):
        self.folder = folder

    def run(self, name, *arguments):
        program = self.folder / name
        if not program.exists():
            flags = ["-std=c11", "-Wall", "-Werror", "-g", f"-I{ROOT}/include"]
            linking = [f"-L{BUILD}/lib", f"-Wl,-rpath,{BUILD}/lib", *(f"-l{x}" for x in LIBRARIES)]
            output_of(*CC, *flags, SOURCES / f"{name}.c", *linking, "-o", program)
        return output_of(program, *arguments)
