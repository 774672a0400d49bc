"""Images into a run folder, and what is read from one."""
