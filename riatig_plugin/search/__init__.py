"""Search methods."""

from riatig_plugin.search.genetic import GeneticSearch

__all__ = ["GeneticSearch"]
