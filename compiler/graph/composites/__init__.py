"""Operators that several model formats have, written with the few that the graph has."""
