"""Mining a column of text: its terms, classes, clusters, topics and summaries."""

METHODS: dict[str, str] = {
    "tokens": "vocabulary",
    "terms": "vocabulary",
    "tfidf": "vocabulary",
    "distinctive_terms": "contrasts",
    "classify_text": "classifying",
    "predict_text": "classifying",
    "cluster_text": "themes",
    "topics": "themes",
    "similar_documents": "similarity",
    "summarize": "summaries",
}
