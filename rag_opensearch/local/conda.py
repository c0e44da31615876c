"""A script. Usage: conda.py solve CACHE OUT SPEC..., or conda.py extract PREFIX ARCHIVE...

It runs in a process of its own, so that the caller keeps none of the solver's memory, may be
inside an event loop, and can interrupt it.
"""

import asyncio
import json
import os
import sys
from pathlib import Path

import rattler
from rattler import package_streaming


def solve(cache: str, out: str, *specs: str) -> None:
    """Write the records of the conda-forge packages that meet `specs` on this machine."""
    solving = rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=Path(cache)),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    Path(out).write_text(json.dumps([json.loads(each.to_json()) for each in asyncio.run(solving)]))


def extract(prefix: str, *archives: str) -> None:
    for archive in archives:
        package_streaming.extract(Path(archive), Path(prefix))


if __name__ == "__main__":
    status = 0
    try:
        (solve if sys.argv[1] == "solve" else extract)(*sys.argv[2:])
    except Exception as error:
        print("[ERROR]", *str(error).split(), flush=True)
        status = 1
    # Rattler's threads can abort an interpreter that is shutting down, so skip the shutdown.
    os._exit(status)
