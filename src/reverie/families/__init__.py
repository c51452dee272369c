"""Families of tasks, and games. Importing this registers them with Gymnasium, as Reverie does for their ids."""

import gymnasium

gymnasium.register("reverie/Goal2D-v0", "reverie.families.goals:Goal2D", max_episode_steps=30)
gymnasium.register("reverie/SparseGoal2D-v0", "reverie.families.goals:SparseGoal2D", max_episode_steps=30)
gymnasium.register("reverie/HalfCheetahVel-v0", "reverie.families.cheetah:HalfCheetahVel", max_episode_steps=50)
gymnasium.register("reverie/ML1-v0", "reverie.families.sawyer:ML1", max_episode_steps=500)
for _name, _game in {"Hanabi": "full", "HanabiSmall": "small", "HanabiVerySmall": "very small"}.items():
    gymnasium.register(f"reverie/{_name}-v0", "reverie.families.hanabi:Hanabi", kwargs={"game": _game})
