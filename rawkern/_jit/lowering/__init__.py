"""From a trace to the lowered form, which both languages print."""
