"""Tokens, rights and rate limits."""
