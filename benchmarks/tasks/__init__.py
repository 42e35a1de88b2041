"""Tasks that QEP's defaults are measured on. Importing the package registers them."""

import gymnasium as gym

PLANTS = ("ColdStore", "Battery", "Truck", "Generators", "Reservoir", "Convoy")

gym.register("Inventory-v0", f"{__name__}.inventory:Inventory", max_episode_steps=52)
for _name in PLANTS:
    gym.register(f"{_name}-v0", f"{__name__}.plants:{_name}", max_episode_steps=100)
