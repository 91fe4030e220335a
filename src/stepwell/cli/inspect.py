"""`stepwell inspect`."""

from stepwell.cli.listening import AuthHook, Host, Port, authentication, listen, run, url_of
from stepwell.cli.options import DEFAULT_DB, Db, WholeDb


def command(
    store: WholeDb = None,
    db: Db = DEFAULT_DB,
    host: Host = "127.0.0.1",
    port: Port = 2025,
    auth: AuthHook = None,
) -> None:
    """Look at a store's threads in a browser. This needs none of your code, and writes nothing.

    To answer questions and to start, edit or fork threads there, use `stepwell serve`.
    """
    from stepwell.cli.stores import read_store
    from stepwell.server import create_viewer

    check = authentication(auth, host)
    with read_store(store or db) as saver, listen(host, port) as listener:
        greeting = f"The inspector, read-only, is at {url_of(host, listener)}/inspector/"
        run(create_viewer(saver, auth=check), listener, greeting)
