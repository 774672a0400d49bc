"""One case against one system: the queries, the recognition of the target, fresh seeds and the outcome."""
