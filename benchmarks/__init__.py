"""Speed beside the peers, measured in one run. `make bench` runs it, and docs/performance.md has the method."""
