"""Scoring agents, and the record of a score."""
