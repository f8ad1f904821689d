"""The workloads, timer and report behind `rawkern compare`."""
