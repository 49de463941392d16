"""GraphDefs, in memory and as files."""
