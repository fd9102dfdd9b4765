"""Score files and embedding files, read for an audit."""
