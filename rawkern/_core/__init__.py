"""Plain values that every layer shares: dtypes, layouts, kernels, plans and options."""
