"""Tables that are derived from the stored runs and calls, so that figures about them need no scan."""
