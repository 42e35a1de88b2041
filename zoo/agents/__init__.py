"""Agents: their environments, their models and their files."""
