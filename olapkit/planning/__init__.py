"""From a request to a plan to SQL. Whatever it must know of the data, it asks an `Inspector`."""
