"""Parsers for tabular files and their values (numbers, ids, text and timestamps), independent of column roles."""
