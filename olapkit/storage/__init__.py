"""Engines and the catalog."""
