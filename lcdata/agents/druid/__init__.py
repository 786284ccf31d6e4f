"""The Druid: an agent whose state is a knowledge graph."""
