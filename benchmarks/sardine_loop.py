"""A speed baseline: the SARDINE simulator with a popularity recommender, an event log, 1,000 items and slates of 10.

pip install sardine-rec
python benchmarks/sardine_loop.py USERS STEPS
"""

import json
import sys
import time

import gymnasium
import numpy as np
import sardine  # noqa: F401  (the import registers the Gymnasium environments)

if __name__ == "__main__":
    user_count, steps_per_user = map(int, sys.argv[1:])
    env = gymnasium.make("sardine/SlateTopK-Bored-v0", episode_length=steps_per_user).unwrapped
    env.reset(seed=0)
    click_counts = np.random.default_rng(0).random(1000)  # The random initial values break ties.
    event_log = []
    start_time = time.process_time()
    for user in range(user_count):
        env.reset()
        slate = np.argsort(-click_counts)[:10]
        terminated = False
        while not terminated:
            observation, _, terminated, _, _ = env.step(slate)
            click_counts[slate] += observation["clicks"]
            event_log.append((user, slate, observation["clicks"]))
    print(json.dumps({"visits_per_cpu_s": len(event_log) / (time.process_time() - start_time)}))
