"""What both plugins share: input files, the run folder, rates, and the choice of hardware."""
