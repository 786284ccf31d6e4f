"""Small building blocks that every other package may use: scopes, processes, imports and masking."""
