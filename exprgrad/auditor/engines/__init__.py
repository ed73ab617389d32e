"""How an engine is driven, and how that is guessed."""
