"""Summaries of many articles."""
