"""What a sheet asks, and how it and its key are set."""
