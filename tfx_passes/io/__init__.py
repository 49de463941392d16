"""Getting models in and out: SavedModels, traced functions and GraphDefs."""
