"""The loops that feed transitions to the agent, from the fastest to the most general."""
