"""Runs carried to workers over Valkey, with PostgreSQL deciding how each ends."""
