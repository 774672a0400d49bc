"""Filters on prompts or pictures, and the guard that puts them in front of a generator."""
