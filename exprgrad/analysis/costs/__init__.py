"""Counting operations and memory."""
