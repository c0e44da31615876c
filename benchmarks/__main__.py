"""`python -m benchmarks NAME ...` runs a benchmark, and `python -m benchmarks` lists them.

A benchmark is a module of this package that has a docstring, `ARGUMENTS` and `main(run)`.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from pkgutil import iter_modules

import benchmarks
from benchmarks.support.harness import Run, log, parse

NAMES = [m.name for m in iter_modules(benchmarks.__path__) if m.name not in ("__main__", "support")]


def main(words: Sequence[str]) -> int:
    name = words[0] if words else "--help"
    if name in ("-h", "--help"):
        print("usage: python -m benchmarks NAME [--help] [arguments]\n")
        for each in NAMES:
            print(f"{each:16}{import_module(f'benchmarks.{each}').__doc__.splitlines()[0]}")
        return 0
    if name not in NAMES:
        log(f"There is no benchmark {name}. Choose from: {', '.join(NAMES)}.")
        return 2
    module = import_module(f"benchmarks.{name}")
    run = Run(name, parse(name, module.__doc__, module.ARGUMENTS, words[1:]))
    print(run.heading, flush=True)
    return int(module.main(run) or 0)


if __name__ == "__main__":
    raise SystemExit(main(sys.argv[1:]))
