"""The model of how shoppers respond to slates: appeal, acceptance, the funnel, satisfaction and taste drift."""
