"""Loading classifiers, and reading their answers."""
