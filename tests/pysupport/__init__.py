"""What the Python tests share. pyproject.toml loads `fixtures` as a pytest plugin."""
