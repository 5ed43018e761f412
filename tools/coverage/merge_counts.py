"""Usage: merge_counts.py GCOV COUNTS TRACEFILE

Merges gcov's counts by source line, writes them as a gcovr tracefile, and prints each folder's share. Run it from the
checkout. gcovr cannot read the counts itself: they name headers by Bazel's links, from a folder called /proc/self/cwd.
"""

import collections
import concurrent.futures
import functools
import json
import os
import pathlib
import subprocess
import sys

# That of the locked gcovr.
TRACEFILE_VERSION = "0.11"

# How often each line ran, by its file and its number.
Counts = dict[str, collections.Counter[int]]


@functools.cache
def source_path(recorded: str) -> str | None:
    """The path in the checkout, or None for a test, a generated file or a library's."""
    path = pathlib.Path(recorded).resolve()
    if not path.is_relative_to(pathlib.Path.cwd()) or not path.is_file() or path.name.endswith("_test.cc"):
        return None
    return str(path.relative_to(pathlib.Path.cwd()))


def read_counts(gcov: str, folder: pathlib.Path) -> Counts:
    def decode(notes: pathlib.Path) -> bytes:
        result = subprocess.run([gcov, "--json-format", "--stdout", notes], capture_output=True, check=False)
        if result.returncode != 0:
            sys.exit(f"{result.stderr.decode()}If the code has changed since it ran, delete {folder} and run it again.")
        return result.stdout

    counts: Counts = collections.defaultdict(collections.Counter)
    with concurrent.futures.ThreadPoolExecutor(os.cpu_count()) as pool:
        for text in pool.map(decode, sorted(folder.rglob("*.gcno"))):
            for file in json.loads(text)["files"]:
                if path := source_path(file["file"]):
                    for line in file["lines"]:
                        # Threads race for the counters, so a count that gcov derives from others can be negative.
                        counts[path][line["line_number"]] += max(line["count"], 0)
    return counts


def write_tracefile(counts: Counts, path: pathlib.Path) -> None:
    files = [
        {
            "file": name,
            "functions": [],
            "lines": [{"line_number": number, "count": count, "branches": []} for number, count in lines.items()],
        }
        for name, lines in counts.items()
    ]
    path.write_text(json.dumps({"gcovr/format_version": TRACEFILE_VERSION, "files": files}))


def print_folders(counts: Counts) -> None:
    folders: dict[str, list[int]] = collections.defaultdict(list)
    for name, lines in counts.items():
        folders["/".join(name.split("/")[:-1][:2])] += lines.values()
    everything = [count for lines in counts.values() for count in lines.values()]
    print(f"{'folder':32}{'lines':>8}{'run':>8}")
    for folder, hits in [*sorted(folders.items()), ("all", everything)]:
        run = len(hits) - hits.count(0)
        print(f"{folder:32}{len(hits):8}{run:8}{run / len(hits):8.1%}")


def main() -> None:
    gcov, folder, tracefile = sys.argv[1:]
    counts = read_counts(gcov, pathlib.Path(folder))
    write_tracefile(counts, pathlib.Path(tracefile))
    print_folders(counts)


if __name__ == "__main__":
    main()
