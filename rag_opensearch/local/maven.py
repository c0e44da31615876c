"""Run Maven on the installation's JDK. Usage: python -m rag_opensearch.local.maven ARGS..."""

import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from rag_opensearch.errors import RagError
from rag_opensearch.local.folders import default_folders
from rag_opensearch.local.install import ensure_installed


def main(arguments: list[str]) -> int:
    installation = ensure_installed(default_folders()[1], partial(print, file=sys.stderr))
    with tempfile.TemporaryDirectory(prefix="rag-opensearch-maven-") as work:
        command, environment = installation.maven(Path(work))
        return subprocess.run([*command, *arguments], env=environment).returncode


if __name__ == "__main__":
    try:
        sys.exit(main(sys.argv[1:]))
    except (RagError, OSError) as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
