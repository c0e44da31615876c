"""Who was shown which revisions, and who changed what: JSON Lines with no passage or question."""

import json
import os
import threading
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Final, TextIO

from opentelemetry import trace

from rag_opensearch.errors import InputError
from rag_opensearch.server.callers import Caller
from rag_opensearch.server.problems import Refusal, log
from rag_opensearch.types import Citation, Hit

FORMAT: Final = 1


class Audit:
    """It fails closed: what cannot be recorded is not shown."""

    def __init__(self, index: str, destination: Path | TextIO) -> None:
        self._index, self._destination = index, destination
        self._lock = threading.Lock()
        try:
            self._write("")
        except OSError as error:
            raise InputError(f"Cannot write the audit log: {error}. Choose another.") from None

    def shown(self, action: str, caller: Caller, hits: Iterable[Hit | Citation]) -> None:
        """The plugin's hits name their own index."""
        places = dict.fromkeys(
            (getattr(hit, "index", self._index), hit.doc_id, hit.revision) for hit in hits
        )
        shown = [dict(zip(("index", "doc_id", "revision"), each, strict=True)) for each in places]
        self._record(action, caller, {"shown": shown})

    def changing(self, action: str, caller: Caller, **details: Any) -> None:
        """Written first, so that no change goes unrecorded. The change may then fail."""
        self._record(action, caller, {"index": self._index, **details})

    def _record(self, action: str, caller: Caller, details: Mapping[str, Any]) -> None:
        span = trace.get_current_span().get_span_context()
        record = {
            "format": FORMAT,
            "time": datetime.now(UTC).isoformat(timespec="milliseconds"),
            "action": action,
            "via": caller.via,
            "principal": caller.principal,
            **details,
            "trace_id": trace.format_trace_id(span.trace_id) if span.is_valid else None,
        }
        try:
            self._write(json.dumps(record, default=asdict) + "\n")
        except OSError as error:
            log.error("Could not write the audit log: %s", error)
            message = "The audit log cannot be written. See the service's log."
            raise Refusal(503, message, retry_after=5) from None

    def _write(self, line: str) -> None:
        with self._lock:
            if isinstance(self._destination, Path):
                # Opened each time, so that it can be rotated by renaming.
                with open(self._destination, "a", opener=_private) as file:
                    file.write(line)
            else:
                print(line, end="", file=self._destination, flush=True)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
