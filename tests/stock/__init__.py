"""Other projects' clients, unchanged, against a real server."""
