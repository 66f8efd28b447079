"""Mining a web server's log: its robots and visits, and the ways that visitors take."""
