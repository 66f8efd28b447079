"""Which table holds what. See docs/architecture.md for the stored format."""
