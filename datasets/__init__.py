"""Data input and output: parsing of tables, cleaning of transaction logs, the bundled log and table writers."""
