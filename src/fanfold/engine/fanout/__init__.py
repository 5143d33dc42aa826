"""A fan-out: an item log, a scheduler that starts its items, and a policy for those that fail."""
