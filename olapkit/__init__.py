"""olapkit."""
