"""A run as tables, charts, a page and a JSON file."""
