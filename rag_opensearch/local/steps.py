"""Run another program as one step of an install or a build."""

import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from rag_opensearch.errors import LocalNodeError


def run_step(
    command: Sequence[str | Path],
    environment: Mapping[str, str],
    *,
    work: Path,
    log: Path,
    action: str,
    remedy: str,
    stdin: bytes = b"",
) -> None:
    """Raise a failure as "Could not {action}: cause. {remedy}.", and keep the output in `log`."""
    log.touch(mode=0o600)
    with log.open("wb") as output:
        done = subprocess.run(
            command, env=environment, cwd=work, input=stdin, stdout=output, stderr=output
        )
    if done.returncode != 0:
        cause = _cause(log.read_text(errors="replace")) or f"exit status {done.returncode}"
        raise LocalNodeError(f"Could not {action}: {cause}. {remedy}. Log: {log}")


def _cause(output: str) -> str:
    """The first errors, as Maven, conda.py and OpenSearch's tools mark them."""
    marked = r"^(?:\[ERROR\]|ERROR:|Exception in thread \S+) (.+)"
    errors = re.findall(marked, output, re.MULTILINE)
    # A mirror's or a proxy's URL may hold a password.
    said = re.sub(r"://\S*@", "://", " ".join(" ".join(errors[:2]).split()))
    return said[:600].rstrip(".:")
