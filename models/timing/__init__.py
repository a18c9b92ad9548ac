"""The model of when shoppers visit: a marked Hawkes process in operational time."""
