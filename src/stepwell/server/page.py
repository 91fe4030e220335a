"""The inspector's page, and the headers that keep other sites away from it."""

from typing import Any

from fastapi import FastAPI, Request, Response
from starlette.responses import RedirectResponse
from starlette.staticfiles import StaticFiles

ROOT = "/inspector"
API = f"{ROOT}/api"
HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; object-src 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_SHORTCUTS = ("/", ROOT)


def is_page(path: str) -> bool:
    return path in _SHORTCUTS or (path.startswith(f"{ROOT}/") and not path.startswith(API))


class _Files(StaticFiles):
    def file_response(self, *args: Any, **options: Any) -> Response:
        response = super().file_response(*args, **options)
        response.headers.update(HEADERS | {"Cache-Control": "no-cache"})
        return response


async def _to_page(request: Request) -> Response:
    return RedirectResponse(f"{request.scope.get('root_path', '')}{ROOT}/")


def add_to(app: FastAPI) -> None:
    for path in _SHORTCUTS:
        app.add_route(path, _to_page, include_in_schema=False)
    app.mount(ROOT, _Files(packages=[("stepwell.inspector", "page")], html=True))
