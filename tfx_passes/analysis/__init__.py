"""Facts about a module. An analysis edits nothing, and is stale once the module changes."""
