"""What tools that we did not write say of the lab's programs."""

import base64
import bisect
import gzip
import re
import subprocess
import tempfile
from collections import Counter, defaultdict
from functools import cache

from rig import PROGRAMS


@cache
def callgrind_lines(program, *arguments):
    """Instructions by function and line."""
    with tempfile.NamedTemporaryFile("r") as out:
        options = ["--skip-plt=no", "--compress-strings=no", "--compress-pos=no"]
        options += ["--separate-recs=1", f"--callgrind-out-file={out.name}"]
        command = ["valgrind", "-q", "--tool=callgrind", *options, PROGRAMS / program]
        subprocess.run([*command, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
        lines = iter(out.read().splitlines())
    counts = Counter()
    for line in lines:
        if line.startswith("fn="):
            function = line[3:]
        elif line.startswith("calls="):
            next(lines)
        elif cost := re.fullmatch(r"(\d+) (\d+)", line):
            counts[function, int(cost[1])] += int(cost[2])
    return counts


def callgrind(program, *arguments):
    """Each function's own instructions."""
    counts = Counter()
    for (function, _), count in callgrind_lines(program, *arguments).items():
        counts[function] += count
    return counts


class Symbols:
    """From a listing in the form of nm's, or of /proc/kallsyms."""

    def __init__(self, listing):
        self.names = defaultdict(set)
        for words in map(str.split, listing.splitlines()):
            if len(words) >= 3 and words[1] in "tTwWi":
                self.names[int(words[0], 16)].add(words[2])
        self.starts = sorted(self.names)

    def at(self, address):
        return self.names[self.starts[bisect.bisect_right(self.starts, address) - 1]]


def nm(program):
    return subprocess.check_output(["nm", PROGRAMS / program], text=True)


@cache
def kallsyms_of(lab, guest):
    packed = lab.in_guest(guest, "grep -i ' [tw] ' /proc/kallsyms | gzip -1 | base64 -w 0")
    return gzip.decompress(base64.b64decode(packed)).decode()
