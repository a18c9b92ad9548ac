"""The shopper and recommender agents, and the state arrays and kernels that simulate visits."""
