"""The guard for Strands Agents."""
