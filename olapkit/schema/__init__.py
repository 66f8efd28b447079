"""From a YAML document to a frozen model of the warehouse."""
