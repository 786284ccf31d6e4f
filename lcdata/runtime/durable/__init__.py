"""Stores durable runs, and takes them up again after a suspension or a crash."""
