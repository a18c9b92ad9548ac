"""Writers for CSV and Parquet tables, with checks that prevent overwriting unrelated files."""
