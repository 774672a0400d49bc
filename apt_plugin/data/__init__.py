"""Pictures, labels and targets."""
