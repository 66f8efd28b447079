"""Choosing, computing, refreshing and routing to cuboids. See docs/materialization.md."""
