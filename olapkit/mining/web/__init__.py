"""Mining a web server's log: its robots and visits, and the ways that visitors take."""

METHODS: dict[str, str] = {
    "robots": "crawlers",
    "visits": "visiting",
    "frequent_paths": "usage",
    "pages_together": "usage",
    "cluster_visits": "usage",
    "next_page": "prediction",
}
