"""Mining of places: points and shapes on the globe."""
