# A film service with eight genres, for the studies in docs/effects.md. Every number is ASSUMED.
customers: 10000
once: true  # A viewer watches each film at most once.
tastes: 8   # Each taste topic represents one genre.
categories:
  films: {visits: 6, items: 2000}
