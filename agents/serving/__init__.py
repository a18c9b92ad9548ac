"""Components for serving recommenders: the training event window, slate validation, post-processing and the oracle."""
