"""Rules that span the warehouse's tables."""
