"""SavedModels, edited as protos."""
