"""A browser, and real `stepwell serve` and `stepwell inspect` processes."""

from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.services import CHECKOUT, find_program

SPECS = [f"tests.inspector.graphs:{name}" for name in ("loans", "support", "reports", "visits")]
KEYS = {name: name[0] * 16 for name in ("reviewer", "manager", "north", "south")}
ENVIRONMENT = {
    "PYTHONPATH": str(CHECKOUT),
    "STEPWELL_ADMIN_KEYS": ",".join(f"{name}:{KEYS[name]}" for name in ("reviewer", "manager")),
    "STEPWELL_API_KEYS": ",".join(f"{name}:{KEYS[name]}" for name in ("north", "south")),
}


@contextmanager
def chromium():
    """While this is open, its thread has a running event loop."""
    program = find_program("chromium")
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=program) as one,
    ):
        yield one


def on(saver, graph):
    return graph.copy({"checkpointer": saver})
