"""SQL over cubes: from a statement to requests, and the plain SQL that stands around them."""
