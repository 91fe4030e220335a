"""Research over a folder of documents."""
