"""Finding where a NaN is born, and cures for the usual causes."""
