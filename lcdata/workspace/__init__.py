"""Editing node files, and keeping their versions."""
