"""A script: install conda-forge packages. Usage: conda.py PREFIX CACHE SPEC...

It runs in a process of its own, so that the caller keeps none of the solver's memory, may be
inside an event loop, and can interrupt it.
"""

import asyncio
import os
import sys
from pathlib import Path

from rattler import Gateway, VirtualPackage, install, solve


async def create(prefix: Path, cache: Path, specs: list[str]) -> None:
    records = await solve(
        ["conda-forge"],
        specs,
        gateway=Gateway(cache_dir=cache / "index"),
        virtual_packages=VirtualPackage.detect(),
    )
    await install(
        records,
        prefix,
        cache_dir=cache / "packages",
        execute_link_scripts=False,
        show_progress=False,
    )


if __name__ == "__main__":
    status = 0
    try:
        asyncio.run(create(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
    except Exception as error:
        print("[ERROR]", *str(error).split(), flush=True)
        status = 1
    # Rattler's threads can abort an interpreter that is shutting down, so skip the shutdown.
    os._exit(status)
