"""A module for each format of demonstrations."""
