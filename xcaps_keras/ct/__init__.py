"""CT scans, outlines and nodules as plain data, with no model."""
