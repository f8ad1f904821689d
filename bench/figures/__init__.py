"""The manual's tables of speeds, made from a saved run of `rawkern compare`."""
