"""Running an application's own command against the scripted server."""

import io
import os
import runpy
import sys
from collections import Counter
from contextlib import chdir, redirect_stdout
from unittest.mock import patch

from tests.model_server import ModelServer, malformed_call, rate_limit


def command(folder, name, *words, script=(), typed=()):
    """What `python -m examples.<name>` prints in `folder`, and the requests that it made.

    Nothing but the files in `folder` lasts from one call to the next.
    """
    screen = io.TextIOWrapper(io.BytesIO(), "utf-8")
    with (
        ModelServer(script) as server,
        chdir(folder),
        redirect_stdout(screen),
        patch.dict(os.environ, STEPWELL_MODEL=server.name),
        patch.object(sys, "argv", [name, *map(str, words)]),
        patch.object(sys, "stdin", io.StringIO("".join(f"{line}\n" for line in typed))),
    ):
        runpy.run_module(f"examples.{name}", run_name="__main__")
    assert callable(script) or not server.script
    assert not server.requests or any(request.body.get("stream") for request in server.requests)
    screen.seek(0)
    return screen.read(), server.requests


def unreliable(script):
    """A scripting function whose first reply of each kind is a 429, and whose second is broken."""
    seen = Counter()

    def reply(request):
        seen[request.schema_name] += 1
        if seen[request.schema_name] == 1:
            return rate_limit()
        if seen[request.schema_name] == 2 and request.schema_name:
            return malformed_call(request.schema_name)
        return script(request)

    return reply
