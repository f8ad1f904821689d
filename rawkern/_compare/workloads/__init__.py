"""What `rawkern compare` runs, by family."""
