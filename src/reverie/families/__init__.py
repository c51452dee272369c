"""Families of tasks. Importing this registers them with Gymnasium, and Reverie does so for any id of theirs."""

import gymnasium

gymnasium.register("reverie/Goal2D-v0", "reverie.families.goals:Goal2D", max_episode_steps=30)
gymnasium.register("reverie/SparseGoal2D-v0", "reverie.families.goals:SparseGoal2D", max_episode_steps=30)
gymnasium.register("reverie/HalfCheetahVel-v0", "reverie.families.cheetah:HalfCheetahVel", max_episode_steps=50)
