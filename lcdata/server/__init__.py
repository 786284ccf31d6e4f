"""The HTTP and WebSocket server: a thin layer over the runtime."""
