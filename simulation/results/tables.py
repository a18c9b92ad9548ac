"""The type alias for the result tables of a run or a study."""

import pandas as pd

# Maps the name of an output file, such as "metrics.parquet", to the rows that belong in that file.
ResultTables = dict[str, pd.DataFrame]
