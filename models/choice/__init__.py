"""Models of what shoppers buy without recommendations: basket size, categories, items and prices."""
