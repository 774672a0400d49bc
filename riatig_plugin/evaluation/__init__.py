"""What a run's prompts are worth: a replay, retrieval by a judge that the attack did not use, and defences."""
