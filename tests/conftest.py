import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, settings

# A shell starts background jobs deaf to Ctrl-C, which several tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    phases=set(Phase) - {Phase.explain},
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def reference_data():
    """The folder of public data sets, which are not part of the repository."""
    folder = os.environ.get("OLAPKIT_REFERENCE_DATA")
    if not folder:
        pytest.skip("OLAPKIT_REFERENCE_DATA does not name the reference data")
    return Path(folder)


@pytest.fixture(scope="session", autouse=True)
def own_cache_folder(tmp_path_factory):
    """Keeps the indexes of media files out of the user's cache."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OLAPKIT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield
