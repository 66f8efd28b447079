"""Listening on a socket."""

from __future__ import annotations

import socket
import threading
from typing import Self

import uvicorn

from olapkit.api import Warehouse
from olapkit.errors import OlapError
from olapkit.server.app import create_app
from olapkit.server.settings import MAX_HEAD_BYTES, Settings, address_of


class Server:
    """A warehouse's server, which has its port as soon as it is made. Port 0 takes a free one.

    `run` serves until the process is interrupted; a `with` block serves from a thread.
    """

    def __init__(self, warehouse: Warehouse, settings: Settings | None = None) -> None:
        settings = settings or Settings()
        config = uvicorn.Config(
            create_app(warehouse, settings),
            http="h11",
            h11_max_incomplete_event_size=MAX_HEAD_BYTES,
            ws="none",
            lifespan="off",
            log_config=None,
            access_log=False,
            server_header=False,
            timeout_graceful_shutdown=2,
        )
        self._uvicorn = uvicorn.Server(config)
        self._socket = _listen(settings.host, settings.port)
        self._thread = threading.Thread(target=self.run, name="olapkit-server", daemon=True)
        self.url = _url(settings.host, self._socket.getsockname()[1])

    def run(self) -> None:
        with self._socket:
            self._uvicorn.run([self._socket])

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._uvicorn.should_exit = True
        self._thread.join()


def _listen(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    address = "127.0.0.1" if host.lower() == "localhost" else host
    try:
        listener = socket.create_server((address, port), family=family)
    except (OSError, OverflowError) as error:
        cause = f"Cannot listen on {host}, port {port}: {getattr(error, 'strerror', error)}."
        fix = "name an address of this machine, and another --port; 0 takes a free one."
        raise OlapError("cannot-listen", cause, fix) from error
    # Connections inherit this. Without it, a body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    return listener


def _url(host: str, port: int) -> str:
    if (address := address_of(host)) and address.is_unspecified:
        host = "::1" if address.version == 6 else "127.0.0.1"
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"
