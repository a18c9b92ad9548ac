"""Animation of a recorded sample of shoppers, as an interactive report section and as a GIF."""
