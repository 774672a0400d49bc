"""What both plugins share: input files, identities, the life of a run, rates, and the choice of hardware."""
