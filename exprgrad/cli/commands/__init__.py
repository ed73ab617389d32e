"""A module for each group of commands. Each has describe_<name> and run_<name> for the commands it holds."""
