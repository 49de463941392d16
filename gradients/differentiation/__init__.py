"""Taking the gradient of a part of a graph, after passes have made that part fit for it."""
