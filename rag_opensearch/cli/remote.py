"""The options and variables that put an OpenAI-compatible endpoint in the generator's place."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Final

from typer import Option

from rag_opensearch.errors import InputError
from rag_opensearch.models.endpoint.settings import Endpoint

_VARIABLE: Final = "RAG_OPENSEARCH_ENDPOINT"


def _option(name: str, meaning: str, **more: Any) -> Any:
    return Option(envvar=f"{_VARIABLE}_{name}", help=meaning, **more)


@dataclass(frozen=True, kw_only=True)
class Remote:
    endpoint: Annotated[
        str | None,
        Option(
            metavar="URL",
            help="Send questions and passages to this OpenAI-compatible API to generate. "
            f"Default: {_VARIABLE}. Its key is read from {_VARIABLE}_KEY.",
        ),
    ] = None
    endpoint_model: Annotated[
        str | None, _option("MODEL", "The endpoint's model.", metavar="NAME")
    ] = None
    endpoint_timeout: Annotated[float, _option("TIMEOUT", "Seconds for each request to it.")] = (
        Endpoint.timeout
    )
    endpoint_ca_file: Annotated[
        Path | None, _option("CA_FILE", "The CA of the endpoint's certificate.", metavar="FILE")
    ] = None
    endpoint_concurrency: Annotated[int, _option("CONCURRENCY", "Requests at a time.")] = (
        Endpoint.concurrency
    )
    endpoint_logprobs: Annotated[
        bool, _option("LOGPROBS", "Ask for log-probabilities; without them, passages vote.")
    ] = True
    endpoint_prefill: Annotated[
        bool, _option("PREFILL", "The endpoint continues a started reply, as RAG-Token needs.")
    ] = False

    def chosen_endpoint(self, generator: str | None) -> Endpoint | None:
        """A generator that is named on the command line wins over the environment's endpoint."""
        url = self.endpoint or (None if generator else os.environ.get(_VARIABLE))
        if not url:
            if self.endpoint_model and not generator:
                raise InputError("An endpoint's model is named without its URL. Pass --endpoint.")
            return None
        if not self.endpoint_model:
            raise InputError("The endpoint needs a model. Pass --endpoint-model NAME.")
        return Endpoint(
            url,
            self.endpoint_model,
            api_key=os.environ.get(f"{_VARIABLE}_KEY", "").strip() or None,
            timeout=self.endpoint_timeout,
            ca_file=self.endpoint_ca_file,
            concurrency=self.endpoint_concurrency,
            logprobs=self.endpoint_logprobs,
            prefill=self.endpoint_prefill,
        )
