"""Models that embed texts and pictures, and the indexes that they build."""
