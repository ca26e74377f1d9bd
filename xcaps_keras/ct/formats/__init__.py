"""Nodules in the formats of viewers, detectors and PACS: marks come in, and findings go out."""
