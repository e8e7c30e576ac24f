"""The `handrail` command. Each subcommand is a module of `commands`."""
