"""Loads the models, then keeps watch on the cluster, so that a probe never waits for either."""

import threading
import time
from collections.abc import Callable
from typing import Final

from rag_opensearch.errors import ClusterError, IncompatibleIndexError, ModelError, RagError
from rag_opensearch.rag import Rag
from rag_opensearch.server.problems import Refusal, log

_PROBE_SECONDS: Final = 2
_STALE_SECONDS: Final = 10
_RETRY_SECONDS: Final = 60


class Readiness:
    def __init__(self, rag: Rag, needs_index: bool) -> None:
        self._rag, self._needs_index = rag, needs_index
        self.failure: Exception | None = None
        """Why the models did not load."""
        self._loaded = False
        self._stopped = threading.Event()
        self._answered_at = -float("inf")
        self._fault = ""

    def start(self, on_loaded: Callable[[], None], on_failure: Callable[[], None]) -> None:
        threading.Thread(target=self._watch, args=(on_loaded, on_failure), daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()

    def check_loaded(self) -> None:
        if not self._loaded:
            raise Refusal(503, "The models are still loading. Try again shortly.", retry_after=5)

    def check(self) -> None:
        self.check_loaded()
        if self._needs_index and time.monotonic() - self._answered_at > _STALE_SECONDS:
            message = "OpenSearch does not answer, or the index is unusable. See the service's log."
            raise Refusal(503, message, retry_after=_PROBE_SECONDS)

    def _watch(self, on_loaded: Callable[[], None], on_failure: Callable[[], None]) -> None:
        try:
            self._probe((ClusterError, IncompatibleIndexError))
            self._loaded = True
            on_loaded()
        except Exception as error:
            self.failure = error
            on_failure()
            return
        threading.Thread(target=self._prepare, daemon=True).start()
        while self._needs_index and not self._stopped.wait(_PROBE_SECONDS):
            self._probe((RagError,))

    def _prepare(self) -> None:
        """Apart from the probe, as exporting a reindex's encoder can take minutes."""
        pause = _PROBE_SECONDS
        while self._needs_index and not self._stopped.wait(pause):
            pause = _PROBE_SECONDS
            try:
                self._rag.prepare_for_swap()
            except ModelError as error:
                log.warning("A reindex is building with an encoder that does not load: %s", error)
                pause = _RETRY_SECONDS
            except RagError:
                pass  # The probe reports these.

    def _probe(self, passing: tuple[type[RagError], ...]) -> None:
        """Once the models are loaded, this only compares the encoder with the index's."""
        try:
            self._rag.load(encoder=self._needs_index)
        except passing as error:
            self._note(error)
        else:
            self._answered_at, self._fault = time.monotonic(), ""

    def _note(self, error: RagError) -> None:
        self._answered_at = -float("inf")
        if str(error) != self._fault:
            self._fault = str(error)
            log.warning("%s", error)
