"""From a point in a scan to its page."""
