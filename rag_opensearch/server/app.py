"""The routes as one FastAPI application."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI, Request, Response
from starlette.exceptions import HTTPException

from rag_opensearch.server.problems import Refusal
from rag_opensearch.server.routes import calibrating, plugin, public, reading, writing
from rag_opensearch.server.service import Service


def create_app(service: Service, on_shutdown: Callable[[], None]) -> FastAPI:
    @asynccontextmanager
    async def lifespan(_app: FastAPI) -> AsyncIterator[None]:
        yield
        on_shutdown()

    app = FastAPI(
        title="rag-opensearch",
        summary="Grounded, permission-aware answers with exact citations.",
        version=version("rag-opensearch"),
        lifespan=lifespan,
        # FastAPI's own viewers load their scripts from a CDN.
        docs_url=None,
        redoc_url=None,
        redirect_slashes=False,
        generate_unique_id_function=lambda route: route.name,
        exception_handlers={HTTPException: _no_such_route},
        telemetry={
            "auto_configure": True,
            "logs": False,
            "metrics": False,
            "operation_spans": False,
            "exclude": lambda scope: scope["path"] in ("/health", "/ready", "/metrics"),
        },
    )
    app.state.service = service
    for routes in (reading, writing, calibrating, plugin, public):
        app.include_router(routes.router)
    return app


async def _no_such_route(_request: Request, error: HTTPException) -> Response:
    message = f"{error.detail}. /openapi.json lists the routes and their methods."
    response = Refusal(error.status_code, message).response()
    response.headers.update(error.headers or {})
    return response
