"""Signed networks, the structure and missing links of a network, and collections of graphs."""

METHODS: dict[str, str] = {
    "balance": "theories",
    "status": "theories",
    "triangles": "theories",
    "predict_signs": "sign_prediction",
    "pagerank": "structure",
    "communities": "structure",
    "predict_links": "links",
    "subgraphs": "subgraphs",
    "classify_graphs": "graph_classes",
}
