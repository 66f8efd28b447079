"""The HTTP API and the explorer page. It needs the extra `server`."""

from olapkit.errors import require

require("fastapi", "server")
require("uvicorn", "server")

from olapkit.server.app import create_app  # noqa: E402
from olapkit.server.running import Server  # noqa: E402
from olapkit.server.settings import Settings  # noqa: E402

__all__ = ["Server", "Settings", "create_app"]
