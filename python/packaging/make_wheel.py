"""Usage: make_wheel.py PYPROJECT PREFIX OUTPUT_FOLDER SOURCE...

Packs the package's sources and the compiled prefix into one wheel. The same inputs give the same bytes.
"""

import base64
import csv
import hashlib
import io
import re
import sys
import zipfile
from pathlib import Path
from typing import Any

import tomli

# The package has no extension module, so one wheel serves every Python. The toolchain's sysroot has glibc 2.28.
TAG = "py3-none-manylinux_2_28_x86_64"


def metadata(project: dict[str, Any], version: str) -> str:
    lines = [
        "Metadata-Version: 2.1",
        f"Name: {project['name']}",
        f"Version: {version}",
        f"Summary: {project['description']}",
        f"Requires-Python: {project['requires-python']}",
        *(f"Requires-Dist: {requirement}" for requirement in project["dependencies"]),
    ]
    for extra, requirements in project["optional-dependencies"].items():
        lines += [f"Provides-Extra: {extra}", *(f'Requires-Dist: {each}; extra == "{extra}"' for each in requirements)]
    return "\n".join(lines) + "\n"


def main(pyproject: Path, prefix: Path, output: Path, *sources: Path) -> None:
    project = tomli.loads(pyproject.read_text())["project"]
    (version,) = re.findall(r"^Version: (.*)", (prefix / "lib/pkgconfig/tandem.pc").read_text(), re.MULTILINE)
    stem = f"{project['name'].replace('-', '_')}-{version}"
    files = {"tandem/" + str(source).rpartition("python/tandem/")[2]: source for source in sources}
    files |= {f"tandem/prefix/{path.relative_to(prefix)}": path for path in prefix.rglob("*") if path.is_file()}
    scripts = "".join(f"{name} = {function}\n" for name, function in project["scripts"].items())
    record = io.StringIO()
    with zipfile.ZipFile(output / f"{stem}-{TAG}.whl", "w") as wheel:

        def add(name: str, data: bytes, mode: int = 0o644) -> None:
            entry = zipfile.ZipInfo(name)
            entry.external_attr = (0o100000 | mode) << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED, compresslevel=1)
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()
            csv.writer(record).writerow([name, f"sha256={digest}", len(data)])

        for name, path in sorted(files.items()):
            data = path.read_bytes()
            add(name, data, 0o755 if data.startswith(b"\x7fELF") else 0o644)
        add(f"{stem}.dist-info/METADATA", metadata(project, version).encode())
        add(
            f"{stem}.dist-info/WHEEL",
            f"Wheel-Version: 1.0\nGenerator: tandem\nRoot-Is-Purelib: false\nTag: {TAG}\n".encode(),
        )
        add(f"{stem}.dist-info/entry_points.txt", f"[console_scripts]\n{scripts}".encode())
        add(f"{stem}.dist-info/RECORD", f"{record.getvalue()}{stem}.dist-info/RECORD,,\r\n".encode())


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
