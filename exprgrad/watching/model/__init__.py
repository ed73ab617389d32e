"""The watched model: its layers and parameters, and how a call of one is intercepted."""
