"""The synthetic purchase log on which recommenders are timed."""

import numpy as np
import pandas as pd

USER_COUNT = 10_000
VISIT_COUNT = 60_000
LINES_PER_VISIT = 5
DAY_COUNT = 90
TOPIC_COUNT = 20
REQUEST_USER_COUNT = 4_000  # number of users in the timed request for slates
LOG_END_TIME = pd.Timestamp("2024-06-03")


def make_log(
    item_count: int, user_count: int = USER_COUNT, visit_count: int = VISIT_COUNT
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the purchase lines of the `DAY_COUNT` days before `LOG_END_TIME`, and the catalogue.

    An item is identified by its topic and its rank within that topic. 70% of the lines use the user's preferred
    topic, and the others a random topic. Two thirds of the ranks follow Zipf's law, and the others are drawn from
    three fixed ranks per user, which produces repeat purchases.
    """
    rng = np.random.default_rng(0)
    visits = np.repeat(np.arange(visit_count), LINES_PER_VISIT)
    line_count = len(visits)
    users = rng.integers(user_count, size=visit_count)[visits]
    zipf_ranks = ((item_count / TOPIC_COUNT) ** rng.random(line_count) - 1).astype(int)
    is_habitual = rng.random(line_count) < 1 / 3
    habitual_ranks = (users * 7 + rng.integers(3, size=line_count)) % 50
    ranks = np.where(is_habitual, habitual_ranks, zipf_ranks)
    is_preferred_topic = rng.random(line_count) < 0.7
    topics = np.where(is_preferred_topic, users % TOPIC_COUNT, rng.integers(TOPIC_COUNT, size=line_count))
    visit_times = LOG_END_TIME - pd.to_timedelta(np.ceil(rng.random(visit_count) * DAY_COUNT * 86_400), "s")
    lines = pd.DataFrame(
        {"time": visit_times[visits], "user": users, "visit": visits, "item": TOPIC_COUNT * ranks + topics}
    )
    catalogue = pd.DataFrame(
        {
            "item": range(item_count),
            "category": np.arange(item_count) % 10,
            "brand": np.arange(item_count) % 200,
        }
    )
    return lines.assign(quantity=1, spend=2.0), catalogue.astype({"brand": str})
