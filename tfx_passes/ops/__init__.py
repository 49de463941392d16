"""Facts about ops, each stated once. Passes ask here and keep no lists of their own."""
