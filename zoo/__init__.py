"""Trains, evaluates and compares agents."""
