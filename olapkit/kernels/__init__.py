"""Array code that knows nothing of schemas or SQL. Import each module where it is used."""
