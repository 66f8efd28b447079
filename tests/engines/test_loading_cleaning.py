"""The loader's own tests of cleaning and of changed schemas, with the warehouse on PostgreSQL."""

from tests.engines.test_loading_rules import site  # noqa: F401
from tests.loading.test_cleaning import *  # noqa: F403

del test_a_default_can_hold_any_character  # noqa: F821 (PostgreSQL refuses NUL in text)
