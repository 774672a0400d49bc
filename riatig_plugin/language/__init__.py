"""English words: their forms, their neighbours, and how well they fit a context."""
