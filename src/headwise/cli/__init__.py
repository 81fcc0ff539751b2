"""Argument parsing for the headwise command."""
