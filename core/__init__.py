"""The base layer: errors, file system and array utilities, random numbers, cache keys and kernel compilation."""
