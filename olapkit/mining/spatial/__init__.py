"""Mining of places: points and shapes on the globe."""

METHODS: dict[str, str] = {
    "spatial_clusters": "clusters",
    "spatial_relations": "relations",
    "spatial_rules": "relations",
    "neighbourhoods": "surroundings",
    "moran": "autocorrelation",
    "spatial_outliers": "autocorrelation",
}
