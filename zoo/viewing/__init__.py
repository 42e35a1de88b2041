"""Showing an agent at work: videos, a DNC's memory, and a game in the terminal."""
