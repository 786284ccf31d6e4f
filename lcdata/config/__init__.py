"""Settings, credentials, JSON documents and durations."""
