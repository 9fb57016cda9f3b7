"""gruve beside its peers. `./dev bench` runs it, and docs/performance.md gives the method."""
