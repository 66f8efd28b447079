"""Signed networks, the structure and missing links of a network, and collections of graphs."""
