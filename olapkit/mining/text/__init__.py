"""Mining a column of text: its terms, classes, clusters, topics and summaries."""
