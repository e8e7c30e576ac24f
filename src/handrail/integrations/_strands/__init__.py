"""The guard for Strands Agents, which is written on handrail's public API alone."""
