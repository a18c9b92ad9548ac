"""The HTML report of a study: chart selection, tables, Jinja templates and the replay."""
