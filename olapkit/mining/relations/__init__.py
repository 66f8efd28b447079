"""Rules that span the warehouse's tables."""

METHODS: dict[str, str] = {"foil": "foil"}
