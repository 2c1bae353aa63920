"""Holds the libraries to the interface recorded in abi/, or records a new one.

Usage: abi.py check|record BUILD_DIRECTORY
"""
import platform
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
HEADERS = ROOT / "include/again"
CONSTANTS = ROOT / "abi/constants.txt"
BASELINES = ROOT / "abi" / platform.machine()


def constants(build: Path) -> set[str]:
    """abidiff sees neither macros nor enums without a name."""
    text = "".join(path.read_text() for path in HEADERS.iterdir())
    names = set(re.findall(r"\bAGAIN_[A-Z_]+\b(?!\()", text)) - {"AGAIN_ALIGNED"}
    source = "#include <again/curl.h>\n#include <again/keys.h>\nint main(void) {\n"
    for name in sorted(name for name in names if not name.endswith("_H")):
        source += f'printf("{name} %lld\\n", (long long){name});\n'
    program = build / "constants"
    command = ["cc", f"-I{HEADERS.parent}", "-xc", "-", "-o", str(program)]
    subprocess.run(command, input=source + "}", text=True, check=True)
    return set(subprocess.check_output([program], text=True).splitlines())


def describe(library: Path, into: Path) -> None:
    flags = "--drop-private-types --drop-undefined-syms --no-corpus-path --no-comp-dir-path"
    flags += " --no-show-locs --short-locs --no-elf-needed --type-id-style hash"
    private = ["--suppressions", str(ROOT / "abi/private.txt"), "--headers-dir", str(HEADERS)]
    command = ["abidw", *flags.split(), *private, "--out-file", str(into), str(library)]
    subprocess.run(command, check=True)


def record(build: Path) -> None:
    BASELINES.mkdir(exist_ok=True)
    CONSTANTS.write_text("\n".join(sorted(constants(build))) + "\n")
    for library in build.glob("lib/*.so"):
        describe(library, BASELINES / f"{library.stem}.abi")


def check(build: Path) -> None:
    broken = sorted(set(CONSTANTS.read_text().splitlines()) - constants(build))
    baselines = sorted(BASELINES.glob("*.abi"))
    if not baselines:
        sys.exit(f"no interface is recorded for {platform.machine()}")
    for baseline in baselines:
        describe(build / "lib" / f"{baseline.stem}.so", build / baseline.name)
        if subprocess.call(["abidiff", "--no-added-syms", baseline, build / baseline.name]):
            broken.append(baseline.stem)
    if broken:
        sys.exit(f"the interface has changed: {', '.join(broken)}")
    print(f"{len(baselines)} libraries keep their interface")


{"check": check, "record": record}[sys.argv[1]](Path(sys.argv[2]))
