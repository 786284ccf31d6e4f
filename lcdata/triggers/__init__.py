"""Starts runs from webhooks and schedules, under a server."""
