"""Sentences, numbers and tables that present the results of a study in the terminal and in the report."""
