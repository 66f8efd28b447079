"""Cuboids on a server: chosen as for a file, and computed by SQL in the engine."""
