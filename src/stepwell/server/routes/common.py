"""What all routes share."""

from collections.abc import Callable, Coroutine
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Path, Request, Response
from fastapi.routing import APIRoute
from pydantic import BaseModel

from stepwell.server.auth import Identity
from stepwell.server.bodies import ID_PATTERN
from stepwell.server.errors import RefusedError
from stepwell.server.service import Service
from stepwell.server.wire import encode


class Problem(BaseModel):
    detail: str
    message: str


class Json(Response):
    media_type = "application/json"

    def render(self, content: Any) -> bytes:
        return content if isinstance(content, bytes) else encode(content)


class Caller:
    def __init__(self, request: Request) -> None:
        self.request = request
        self.service: Service = request.app.state.service
        self.who: Identity = request.scope["stepwell.identity"]
        self.database = self.service.database


async def _caller(request: Request) -> Caller:
    return Caller(request)


Call = Annotated[Caller, Depends(_caller)]
PathId = Annotated[str, Path(max_length=256, pattern=ID_PATTERN)]


class _StrictRoute(APIRoute):
    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()
        known = {parameter.alias for parameter in self.dependant.query_params}

        async def checked(request: Request) -> Response:
            if request.scope["query_string"] and (unknown := request.query_params.keys() - known):
                raise RefusedError(422, f"query.{min(unknown)}: this server does not support it")
            return await handle(request)

        return checked


def new_router(tag: str) -> APIRouter:
    problem = {
        "description": "Refused, with the cause.",
        "content": {"application/json": {"schema": Problem.model_json_schema()}},
    }
    return APIRouter(tags=[tag], route_class=_StrictRoute, responses={"4XX": problem, 503: problem})


def nothing() -> Response:
    return Response(status_code=204)
