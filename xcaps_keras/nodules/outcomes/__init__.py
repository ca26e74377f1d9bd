"""Proven outcomes: their tables, and fitting curves to them."""

OUTCOME_DISCLAIMER = (
    "Research software, not a medical device. Its concepts predict radiologists' ratings, and "
    "p_outcome the outcomes that it was fitted to."
)
