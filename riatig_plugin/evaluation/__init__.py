"""What a run's prompts are worth: retrieval by an independent judge, text measures, and defences."""
