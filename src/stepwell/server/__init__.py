"""An HTTP server for graphs, which speaks the protocol of LangGraph's clients."""

from stepwell.extras import needs_extra

with needs_extra("server"):
    from stepwell.server.app import create_app, create_viewer
    from stepwell.server.auth import Identity, api_keys
    from stepwell.server.limits import Limits

__all__ = ["Identity", "Limits", "api_keys", "create_app", "create_viewer"]
