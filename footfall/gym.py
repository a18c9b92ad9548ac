"""Registration of the Gymnasium environments. `gymnasium.make("footfall.gym:Footfall-v0")` imports this module."""

from footfall.api.environments import gymnasium

gymnasium.register(
    "Footfall-v0",
    entry_point="footfall.api.environments:ShopEnv",
    vector_entry_point="footfall.api.environments:ShopVectorEnv",
)
