"""The exercise generator. It is frozen: a seed gives the same exercise in every release."""
