"""The array graph: recording it, deciding when a record may be reused, and passes over it."""
