"""find-in-memory.py PID HEX: prints the writable mappings of a process and its descendants that
hold those bytes."""

import os
import sys


def search(pid, wanted):
    with open(f"/proc/{pid}/maps") as maps, open(f"/proc/{pid}/mem", "rb") as memory:
        for line in maps.readlines():
            start, end = (int(it, 16) for it in line.split()[0].split("-"))
            if line.split()[1] == "rw-p":
                try:
                    if wanted in os.pread(memory.fileno(), end - start, start):
                        print(pid, line.strip())
                except OSError:
                    pass  # It has been unmapped since.
    for task in os.listdir(f"/proc/{pid}/task"):
        with open(f"/proc/{pid}/task/{task}/children") as children:
            for child in children.read().split():
                search(child, wanted)


search(sys.argv[1], bytes.fromhex(sys.argv[2]))
