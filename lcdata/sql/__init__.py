"""SQL databases. A driver's module is imported only when a connection of its kind is first opened."""
