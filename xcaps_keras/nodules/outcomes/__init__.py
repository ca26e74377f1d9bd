"""Proven outcomes: their tables, and fitting curves to them."""
