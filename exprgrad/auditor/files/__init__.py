"""A student's file, in a process of its own."""
