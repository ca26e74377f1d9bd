"""Published networks and their weights, which both methods can learn from."""
