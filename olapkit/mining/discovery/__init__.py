"""Finding what stands out in a cube: changes, exceptions, trends and class descriptions."""
