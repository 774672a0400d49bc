"""The one loop, its parts, and the named methods."""
