"""Builds the programs in 0.1/ and 0.2/, which were written from those releases' docs."""
from pathlib import Path

from support import BUILD, CC, output_of

HERE = Path(__file__).parent
LIBRARIES = ["again-curl", "again-keys-postgres", "again-keys-sqlite", "again-keys", "again"]


class Programs:
    def __init__(self, folder, headers, linked):
        self.folder, self.headers, self.linked = folder, headers, linked

    def path(self, name):
        program = self.folder / name
        if not program.exists():
            flags = ["-std=c11", "-D_POSIX_C_SOURCE=200809L", "-Wall", "-Werror", "-g"]
            ours = [self.linked / f"lib{library}.so" for library in LIBRARIES]
            others = output_of("pkg-config", "--cflags", "--libs", "libcurl", "sqlite3", "libpq")
            # An RPATH, unlike a RUNPATH, also finds the libraries that ours need.
            linking = [f"-Wl,-z,now,--disable-new-dtags,-rpath,{BUILD}/lib", *others.split()]
            (source,) = HERE.glob(f"0.*/{name}.c")
            output_of(*CC, *flags, f"-I{self.headers}", source, *ours, *linking, "-o", program)
        return program

    def run(self, name, *arguments):
        return output_of(self.path(name), *arguments)
