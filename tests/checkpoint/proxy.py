"""A loopback proxy in front of a test's own server, which loses what it is told to."""

import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit


class Proxy:
    """`lose(request)` may answer "request" or "reply" to drop that, with its connection."""

    def __init__(self, url):
        self._port = urlsplit(url).port
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = url.replace(f":{self._port}", f":{self._listener.getsockname()[1]}")
        self.lose = lambda request: None
        self.on_lost_reply = lambda: None
        self.requests = self.lost = 0
        self._sockets = set()
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        with suppress(OSError):
            while True:
                client = self._listener.accept()[0]
                threading.Thread(target=self._serve, args=(client,), daemon=True).start()

    def _serve(self, client):
        with (
            suppress(OSError),
            client,
            socket.create_connection(("127.0.0.1", self._port)) as server,
        ):
            for end in client, server:
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sockets.add(client)
            doomed = threading.Event()
            replies = threading.Thread(
                target=self._reply, args=(server, client, doomed), daemon=True
            )
            replies.start()
            with suppress(OSError):
                while request := client.recv(1 << 20):
                    self.requests += 1
                    fate = self.lose(request)
                    if fate == "request":
                        self.lost += 1
                        break
                    if fate == "reply":
                        doomed.set()
                    server.sendall(request)
            _cut(server)
            replies.join()
        self._sockets.discard(client)

    def _reply(self, server, client, doomed):
        with suppress(OSError):
            while reply := server.recv(1 << 20):
                if doomed.is_set():
                    self.lost += 1
                    self.on_lost_reply()
                    break
                client.sendall(reply)
        _cut(client)

    def drop_all(self):
        for client in list(self._sockets):
            _cut(client)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        _cut(self._listener)
        self._listener.close()
        self.drop_all()


def _cut(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
