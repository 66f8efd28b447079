"""Clustering: segments of cells or fact rows, and their way back into the cube."""
