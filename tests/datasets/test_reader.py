"""Tests of `read_log`, which converts an input table to a `PurchaseLog`, on synthetic tables with known results."""

import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from footfall.core.errors import InputError
from footfall.datasets.logs.options import LogOptions
from footfall.datasets.reader import read_log
from footfall.datasets.writers.table_writer import write_table

START_TIME = pd.Timestamp("2024-03-01")


def make_purchase_table():
    """Return a purchase table of 40 users, each with 8 baskets of 3 lines.

    Users with odd ids buy items 100-119, and users with even ids buy items 120-139. An item costs its id minus 98.75.
    """
    rng = np.random.default_rng(0)
    rows = []
    for basket in range(320):
        user = basket % 40
        time = START_TIME + pd.Timedelta(
            days=basket // 8, hours=9 + basket % 8, minutes=int(rng.integers(60))
        )
        for item in rng.choice(20, 3, replace=False) + 20 * (user % 2):
            rows.append(
                (user + 1, basket, time, item + 100, "ABCD"[item // 10], 1.25 + item, rng.integers(1, 4))
            )
    return pd.DataFrame(rows, columns=["user", "basket", "time", "item", "category", "price", "quantity"])


PURCHASES = make_purchase_table()
TOTAL_SPEND = (PURCHASES["price"] * PURCHASES["quantity"]).sum()


def read_checked_log(table, **options):
    """Read `table` with `options`. For a DataFrame, also assert that every row is retained or counted as dropped."""
    log = read_log(table, LogOptions(**options))
    if isinstance(table, pd.DataFrame):
        dropped_row_count = sum(log.log_summary.dropped_row_counts.values())
        assert log.log_summary.counts["lines"] + dropped_row_count == len(table)
    return log


def append_purchases(*rows):
    """Return `PURCHASES` plus `rows` of (user, day offset, item, price, quantity), each in a separate basket."""
    extra = pd.DataFrame(rows, columns=["user", "time", "item", "price", "quantity"])
    extra = extra.assign(
        time=START_TIME + pd.to_timedelta(extra["time"], unit="D"), basket=1000 + extra.index
    )
    return pd.concat([PURCHASES, extra.assign(category="A")], ignore_index=True)


def get_item_lines(log, item):
    """Return [quantity, spend] of every line whose item has the external id `item`."""
    item_rows = log.items.index[log.items["item"].astype(str) == str(item)]
    return log.lines[log.lines["item"].isin(item_rows)][["quantity", "spend"]].to_numpy().tolist()


def assert_logs_equal(actual, expected):
    """Assert that two logs are equal, ignoring external ids and the time zone of `actual`."""
    pd.testing.assert_frame_equal(actual.lines, expected.lines, check_exact=True)
    pd.testing.assert_frame_equal(actual.visits, expected.visits)
    pd.testing.assert_frame_equal(actual.items.drop(columns="item"), expected.items.drop(columns="item"))
    assert replace(actual.log_summary, timezone=None) == expected.log_summary


@pytest.fixture(scope="module")
def clean_log():
    return read_checked_log(PURCHASES)


def test_clean_table_is_read_unchanged(clean_log):
    assert clean_log.log_summary.counts == {"lines": 960, "visits": 320, "users": 40, "items": 40}
    assert (clean_log.log_summary.first_day, clean_log.log_summary.last_day) == ("2024-03-01", "2024-04-09")
    assert clean_log.log_summary.total_spend == TOTAL_SPEND
    assert clean_log.log_summary.dropped_row_counts == {}
    assert not clean_log.log_summary.is_single_purchase
    assert clean_log.log_summary.categories == ["D", "C", "B", "A"]
    user_ids = clean_log.users["user"].astype(int).to_numpy()[clean_log.lines["user"]]
    item_ids = clean_log.items["item"].astype(int).to_numpy()[clean_log.lines["item"]]
    assert sorted(zip(user_ids, item_ids, clean_log.lines["quantity"], strict=True)) == sorted(
        zip(PURCHASES["user"], PURCHASES["item"], PURCHASES["quantity"], strict=True)
    )
    assert (clean_log.lines["spend"] == (item_ids - 98.75) * clean_log.lines["quantity"]).all()


def format_csv(table=PURCHASES, **options):
    return table.to_csv(index=False, **options)


# The period includes the start of daylight saving time, on 31 March.
BERLIN_TIMES = PURCHASES["time"].dt.tz_localize("Europe/Berlin")
ARABIC_DIGITS = str.maketrans("0123456789", "٠١٢٣٤٥٦٧٨٩")
ALTERNATIVE_COLUMN_NAMES = [
    "Customer ID",
    "InvoiceNo",
    "InvoiceDate",
    "StockCode",
    "item_category",
    "Unit Price",
    "QTY",
]
GERMAN_PURCHASES = PURCHASES.assign(
    time=PURCHASES["time"].dt.strftime("%d.%m.%Y"), clock=PURCHASES["time"].dt.time
).set_axis(
    ["Kunden-Nr.", "Belegnummer", "Datum", "Artikelnummer", "Warengruppe", "Einzelpreis", "Menge", "Uhrzeit"],
    axis=1,
)
SHOPIFY_PURCHASES = PURCHASES.assign(
    total=(PURCHASES["price"] * PURCHASES["quantity"] + 4).mask(PURCHASES["basket"].duplicated())
).set_axis(
    [
        "Email",
        "Name",
        "Created at",
        "Lineitem sku",
        "Category",
        "Lineitem price",
        "Lineitem quantity",
        "Total",
    ],
    axis=1,
)
# Maps the name of each variant to its CSV text and the `LogOptions` arguments that are needed to read it.
FILE_VARIANTS = {
    "semicolons and decimal commas": (format_csv(sep=";", decimal=","), {}),
    "tabs": (format_csv(sep="\t"), {}),
    "byte-order mark": ("\ufeff" + format_csv(), {}),
    "title": ("Sales of the spring\n\n" + format_csv(), {}),
    "empty rows": (format_csv().replace("\n", "\n\n,,,,,,\n", 5), {}),
    "no header": (format_csv(header=False), {"header": list(PURCHASES)}),
    "alternative column names": (format_csv(PURCHASES.set_axis(ALTERNATIVE_COLUMN_NAMES, axis=1)), {}),
    "float ids": (format_csv(PURCHASES.astype({"user": float, "item": float})), {}),
    "padded ids": (format_csv(PURCHASES.assign(user=PURCHASES["user"].map("{:05}".format))), {}),
    "non-Latin ids": (
        format_csv(PURCHASES.assign(user="客" + PURCHASES["user"].astype(str).str.translate(ARABIC_DIGITS))),
        {},
    ),
    "unsorted": (format_csv(PURCHASES.sample(frac=1, random_state=0)), {}),
    "day first": (format_csv(date_format="%d/%m/%Y %H:%M"), {}),
    "month first": (format_csv(date_format="%m/%d/%Y %H:%M"), {}),
    "date and time": (
        format_csv(PURCHASES.assign(date=PURCHASES["time"].dt.date, time=PURCHASES["time"].dt.time)),
        {},
    ),
    "unix": (
        format_csv(PURCHASES.assign(time=BERLIN_TIMES.map(pd.Timestamp.timestamp))),
        {"timezone": "Europe/Berlin"},
    ),
    "mixed offsets": (format_csv(PURCHASES.assign(time=BERLIN_TIMES)), {"timezone": "Europe/Berlin"}),
    "line totals": (
        format_csv(
            PURCHASES.assign(sales_value=PURCHASES["price"] * PURCHASES["quantity"]).drop(columns="price")
        ),
        {},
    ),
    "German": (format_csv(GERMAN_PURCHASES, sep=";", decimal=","), {}),
    "Shopify": (format_csv(SHOPIFY_PURCHASES), {}),
    "numbered lines": (
        format_csv(PURCHASES.drop(columns="basket").assign(transaction_id=PURCHASES.index)),
        {},
    ),
    "no baskets": (format_csv(PURCHASES.drop(columns="basket")), {}),
    "reused basket numbers": (format_csv(PURCHASES.assign(basket=PURCHASES["basket"] % 8)), {}),
}


@pytest.mark.parametrize("variant", FILE_VARIANTS)
def test_file_variant_gives_same_log_as_clean_table(variant, clean_log, tmp_path):
    text, options = FILE_VARIANTS[variant]
    (tmp_path / "log.csv").write_text(text, "utf-8")
    assert_logs_equal(read_checked_log(tmp_path / "log.csv", **options), clean_log)


def test_compressed_and_parquet_files_give_same_log_as_clean_table(clean_log, tmp_path):
    PURCHASES.to_csv(tmp_path / "log.tsv.gz", sep="\t", index=False)
    PURCHASES.to_parquet(tmp_path / "log.parquet")
    assert_logs_equal(read_checked_log(tmp_path / "log.tsv.gz"), clean_log)
    assert_logs_equal(read_checked_log(tmp_path / "log.parquet"), clean_log)


def test_log_is_independent_of_row_order_and_ids_when_times_and_prices_tie():
    table = PURCHASES[["user", "item"]].assign(time=PURCHASES["time"].dt.date)
    table.loc[::3, "item"] = 1000 + np.arange(320)
    relabelled = table.assign(user=99 - table["user"], item=5000 - table["item"]).sample(
        frac=1, random_state=0
    )
    assert_logs_equal(read_checked_log(relabelled), read_checked_log(table))


@pytest.mark.parametrize(("unit", "seconds"), [("D", 86_400), ("h", 3_600)])
def test_coarse_times_keep_resolution_and_simultaneous_baskets_stay_separate(unit, seconds):
    table = PURCHASES.assign(
        time=PURCHASES["time"].dt.floor(unit), basket=PURCHASES["basket"] * 2 + (PURCHASES.index % 3 == 0)
    )
    log = read_checked_log(table)
    assert (log.log_summary.resolution_seconds, log.log_summary.counts["visits"]) == (seconds, 640)
    assert read_checked_log(table.drop(columns="basket")).log_summary.counts["visits"] == 320


def test_sessionization_chains_events_into_visit_timed_at_first_event(clean_log):
    table = PURCHASES.assign(time=PURCHASES["time"] + pd.to_timedelta(PURCHASES.index % 3 * 30, unit="min"))
    assert read_checked_log(table.drop(columns="basket")).visits.equals(clean_log.visits)
    assert read_checked_log(table, gap=29).visits.equals(clean_log.visits)
    assert read_checked_log(table.drop(columns="basket"), gap=29).log_summary.counts["visits"] == 960


@pytest.mark.parametrize(
    # `history` lists (day offset, quantity) for one user and item. A negative quantity is a return.
    ("history", "expected_lines", "expected_unmatched_amount"),
    [
        ([(1, 5), (2, 3), (3, -5)], [[3, 6]], 0),  # A purchase of equal quantity is matched first.
        ([(1, 5), (2, 3), (3, -4)], [[4, 8]], 0),  # Otherwise, the latest purchase is matched first.
        ([(1, 5), (2, 3), (3, -1), (4, -3)], [[4, 8]], 0),
        ([(1, -2), (2, 2)], [[2, 4]], -4),  # The returned purchase precedes the log.
        ([(1, 2), (2, -3)], [], -2),
        ([(1, -2), (1, 2)], [], 0),
        ([(1, 2), (200, -2)], [], 0),
    ],
)
def test_returns_are_netted_against_purchases(history, expected_lines, expected_unmatched_amount):
    log = read_checked_log(append_purchases(*[(1, day, 7, 2.0, quantity) for day, quantity in history]))
    log_summary = log.log_summary
    assert get_item_lines(log, 7) == expected_lines
    assert log_summary.dropped_amounts.get("return without a purchase", 0) == expected_unmatched_amount
    net_amount = 2 * sum(quantity for _, quantity in history)
    assert log_summary.total_spend + sum(log_summary.dropped_amounts.values()) == TOTAL_SPEND + net_amount


def test_returns_match_same_user_and_respect_date_range():
    table = append_purchases(
        (1, 1, 7, 2.0, 5), (1, 6, 7, 2.0, 3), (1, 7, 7, 2.0, -5), (2, 8, 7, 2.0, -3), (1, 36, 7, 2.0, -3)
    )
    log = read_checked_log(table, since="2024-03-04", until="2024-04-05")
    assert get_item_lines(log, 7) == [[3, 6]]
    assert (log.log_summary.first_day, log.log_summary.last_day) == ("2024-03-04", "2024-04-04")


@pytest.mark.parametrize(
    # `credit` is a refund row for `append_purchases`. It cancels the purchase of item 7 only if it has the same user
    # and amount, and follows shortly after the purchase.
    ("credit", "options", "is_netted"),
    [
        ((1, 1.6, 9, 600.0, -1), {}, True),
        ((1, 1.6, 9, 600.0, -1), {"exclude": ["9"]}, True),
        ((1, 1.6, None, 600.0, -1), {}, True),
        ((2, 1.6, 9, 600.0, -1), {}, False),
        ((1, 2.6, 9, 600.0, -1), {}, False),
        ((1, 1.5, 9, 600.0, -1), {}, False),
        ((1, 1.6, 9, 599.0, -1), {}, False),
        ((1, 1.6, 8, 600.0, -1), {}, False),  # Item 8 sells at this price, so this is a return of item 8.
    ],
)
def test_credit_under_different_item_cancels_matching_line(credit, options, is_netted):
    # The two purchases cost 600 each, and `credit[3]` is the refunded amount.
    table = append_purchases((1, 1.5, 7, 10.0, 60), (3, 1, 8, 600.0, 1), credit)
    log = read_checked_log(table, **options)
    log_summary = log.log_summary
    assert get_item_lines(log, 7) == ([] if is_netted else [[60, 600]])
    assert (
        log_summary.total_spend + sum(log_summary.dropped_amounts.values()) == TOTAL_SPEND + 1200 - credit[3]
    )


@pytest.mark.parametrize("placeholder_id", ["Guest", "-1", "0"])
def test_placeholder_user_id_is_treated_as_guest(placeholder_id):
    log_summary = read_checked_log(
        PURCHASES.assign(user=PURCHASES["user"].astype(str).mask(PURCHASES["user"] <= 10, placeholder_id))
    ).log_summary
    assert (log_summary.counts["users"], log_summary.guest_totals["lines"]) == (30, 240)
    assert read_checked_log(PURCHASES.assign(user=PURCHASES["user"] - 1)).log_summary.counts["users"] == 40


@pytest.mark.parametrize(("id_offset", "column"), [(0, "referred_by"), (70_000, "friend")])
def test_side_table_columns_containing_user_ids_are_excluded(id_offset, column):
    ids = id_offset + np.arange(1, 41)
    attributes = {column: ids[np.arange(40) % 4], "size": 1 + np.arange(40) % 3}
    users = pd.DataFrame({"user": ids, **attributes})
    items = pd.DataFrame({"item": range(100, 140), **attributes})
    log = read_checked_log(PURCHASES.assign(user=PURCHASES["user"] + id_offset), users=users, items=items)
    assert (list(log.users), list(log.items)) == (["user", "size"], ["item", "category", "size"])


def test_unused_discount_and_status_columns_are_reported():
    warning = read_checked_log(PURCHASES.assign(discount=0.1, status=["paid", None] * 480)).parse_report[
        "check"
    ]
    assert "'discount' is not subtracted" in warning
    assert "remove those rows" in warning


def test_partial_refund_keeps_remaining_spend():
    table = append_purchases((1, 1, 7, 50.0, 1), (1, 2, 7, 20.0, 1)).assign(action="Purchase")
    table.loc[961, "action"] = "REFUND"
    assert get_item_lines(read_checked_log(table.drop(columns="quantity")), 7) == [[1, 30]]


def test_every_row_and_amount_is_retained_or_reported_as_dropped():
    guests = [
        (None, 1, 100, 10.0, 2),
        (None, 2, 101, 10.0, 3),
        (None, 3, 101, 10.0, -1),
        (None, 1, 9, 5.0, 1),
    ]
    invalid_rows = [(1, None, 100, 1.0, 1), (1, 1, None, 2.0, 1), (1, 1, 100, 0.0, 1), (1, 1, 100, None, 1)]
    # The day offset -19,783 is 1970-01-01, so that row is dropped as a time outlier.
    table = append_purchases(
        *guests, *invalid_rows, (1, 1, 100, 1.0, 0), (1, -19_783, 100, 3.0, 1), (1, 1, 9, 5.0, 1)
    )
    log_summary = read_checked_log(table, exclude=["9"]).log_summary
    assert (log_summary.total_spend, log_summary.first_day) == (TOTAL_SPEND, "2024-03-01")
    assert log_summary.dropped_amounts == {
        "no time": 1,
        "time far from all others": 3,
        "excluded": 10,
        "no user": 40,
        "no item": 2,
    }
    assert log_summary.guest_totals == {"visits": 2, "lines": 2, "money": 40}
    log_without_baskets = read_checked_log(table.drop(columns="basket"), exclude=["9"])
    assert log_without_baskets.log_summary.guest_totals["visits"] == pytest.approx(2 / 3)
    assert read_checked_log(PURCHASES, exclude=["B"]).log_summary.categories == ["D", "C", "A"]


def test_measured_goods_count_as_one_unit_but_wholesale_quantities_are_kept():
    # Item 7 is sold by weight, and item 8 in tiny units, like fuel. Item 9 is a wholesale order of 4,000 units.
    table = append_purchases(
        (1, 1, 7, 8.0, 0.25), (1, 2, 7, 8.0, 2.0), (1, 1, 8, 1 / 512, 10_240), (1, 1, 9, 0.5, 4000)
    )
    log = read_checked_log(table.assign(cost=table["price"] / 2))
    assert [get_item_lines(log, item) for item in (7, 8, 9)] == [[[1, 2], [1, 16]], [[1, 20]], [[4000, 2000]]]
    cost = log.items["cost"].to_numpy()[log.lines["item"]] @ log.lines["quantity"]
    assert cost == pytest.approx(log.log_summary.total_spend / 2)


def test_lines_are_built_from_action_closest_to_purchase():
    # In a column named behavior_type, the codes 1, 3 and 4 mean click, cart and buy. The reader builds the lines from
    # the action that is closest to a purchase.
    table = pd.concat([PURCHASES.assign(behavior_type=code) for code in (1, 3, 4)])
    log_summary = read_checked_log(table).log_summary
    assert (log_summary.action, log_summary.total_spend, log_summary.dropped_amounts) == (
        "buy",
        TOTAL_SPEND,
        {},
    )
    assert log_summary.dropped_row_counts == {"action is click": 960, "action is cart": 960}
    assert read_checked_log(table, actions={"4": "ignore"}).log_summary.action == "cart"
    table = table.rename(columns={"behavior_type": "event"})
    with pytest.raises(InputError, match='--actions "1=ignore,3=ignore,4=ignore"'):
        read_checked_log(table)
    assert (
        read_checked_log(table, actions={1: "click", 3: "click", 4: "ignore"}).log_summary.counts["lines"]
        == 1920
    )
    view_summary = read_checked_log(PURCHASES.assign(event="View", price=np.nan, quantity=0)).log_summary
    assert (view_summary.action, view_summary.has_prices, view_summary.total_spend) == ("click", False, 960)


def test_rating_log_is_single_purchase_and_drops_low_ratings():
    table = PURCHASES.drop_duplicates(["user", "item"])[["user", "item", "time"]]
    table = table.set_axis(["userId", "movieId", "timestamp"], axis=1).assign(rating=4)
    table.iloc[:30, -1] = [1, 2, 3] * 10
    films = pd.DataFrame(
        {"movieId": range(100, 140), "title": "A film", "genres": ["Drama|War", "Comedy"] * 20}
    )
    log = read_checked_log(table, items=films)
    assert log.log_summary.is_single_purchase
    assert not log.log_summary.has_prices
    assert log.log_summary.dropped_row_counts == {"low rating": 20}
    assert log.items.groupby("category")["tags"].first().to_dict() == {
        "Drama": ["Drama", "War"],
        "Comedy": ["Comedy"],
    }
    assert list(log.items) == ["item", "category", "tags", "name"]
    assert read_checked_log(table, min_rating=4).log_summary.dropped_row_counts == {"low rating": 30}
    assert not read_checked_log(table, repeat=True).log_summary.is_single_purchase
    # If every item occurs only once, no user could have repeated an item. The absence of repeats then does not indicate
    # a single-purchase log.
    assert not read_checked_log(table.assign(movieId=range(len(table)))).log_summary.is_single_purchase
    films_with_lists = films.assign(genres=films["genres"].str.split("|"))
    assert read_checked_log(table, items=films_with_lists).items.equals(log.items)
    log.items.to_parquet(io.BytesIO())


def test_missing_item_and_category_columns_have_fallbacks():
    assert sorted(read_checked_log(PURCHASES.drop(columns="item")).items["item"]) == ["A", "B", "C", "D"]
    assert read_checked_log(PURCHASES[["user", "time"]]).log_summary.counts["items"] == 1
    items = read_checked_log(PURCHASES.drop(columns="category")).items
    # The inferred categories never mix the items of odd users with those of even users.
    user_group_counts = (items["item"].astype(int) < 120).groupby(items["category"]).nunique()
    assert user_group_counts.tolist() == [1] * 4
    merged_log = read_checked_log(PURCHASES, categories=3)
    assert sorted(merged_log.log_summary.categories) == ["C", "D", "OTHER"]
    assert set(merged_log.items["subcategory"][merged_log.items["category"] == "OTHER"]) == {"A", "B"}


def test_items_table_provides_categories_prices_and_costs(clean_log):
    items = PURCHASES.drop_duplicates("item")[["item", "category", "price"]].sort_values("item")
    assert_logs_equal(read_checked_log(PURCHASES.drop(columns=["category", "price"]), items=items), clean_log)
    assert (
        "product_category" in read_checked_log(PURCHASES, items=items.assign(product_category="fine")).items
    )
    assert_logs_equal(
        read_checked_log(PURCHASES.assign(category=["D", *PURCHASES["category"][1:]])), clean_log
    )
    cost = items["price"] * np.where(items["category"] == "A", 0.5, 0.8)
    log = read_checked_log(PURCHASES, items=items.assign(cost=cost.mask(items["item"] % 5 == 0)))
    assert log.items.sort_values("item")["cost"].tolist() == pytest.approx(cost.tolist())
    assert "8 more" in log.parse_report["costs"]


def test_identifying_user_attributes_are_excluded_or_pooled():
    ids = np.arange(1, 41)
    users = pd.DataFrame({"id": ids, "age": 20 + ids, "town": ["Ely"] * 34 + ["Rye", "Wem"] * 3})
    users = users.assign(
        ref=ids * 7919,
        contact=[f"{user_id}@x.org" for user_id in ids],
        joined=START_TIME,
        surname=["A", "B", "C", "D"] * 10,
    )
    log = read_checked_log(PURCHASES, users=users)
    assert list(log.users) == ["user", "age", "town"]
    assert (log.users["age"] == log.users["user"].astype(int) + 20).all()
    assert log.users["town"].value_counts().to_dict() == {"Ely": 34, "OTHER": 6}
    assert "excluded ref" in log.parse_report["user attributes"]
    log.users.to_parquet(io.BytesIO())


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (PURCHASES.drop(columns="user"), {}, "--user COLUMN"),
        (PURCHASES.rename(columns={"user": "user_id"}).assign(customer_id=1), {}, "could each be the user"),
        (PURCHASES, {"item": "iten"}, "Did you mean 'item'"),
        (PURCHASES, {"exclude": ["POST"]}, "'POST' is not an item id or a category"),
        (PURCHASES[PURCHASES["user"] < 11], {}, r"20 users \(10 more\) and 200 visits \(120 more\)"),
        (PURCHASES, {"since": "2025-01-01"}, "before --since 960"),
        (PURCHASES, {"since": "1/2/2024"}, "--since must be a date"),
        (PURCHASES.assign(price=-PURCHASES["price"]), {}, "reverse the signs"),
        (PURCHASES.assign(currency=["EUR", "USD"] * 480), {}, "mixes currencies"),
        (PURCHASES.rename(columns={"quantity": "amount"}), {}, '--quantity "amount"'),
        (
            PURCHASES.drop(columns="price").rename(columns={"quantity": "AMOUNT"}),
            {},
            "like a number of units",
        ),
        (
            PURCHASES.assign(cost=0.7 * PURCHASES["price"] * PURCHASES["quantity"]),
            {},
            "a line total instead of a unit cost",
        ),
        (PURCHASES.assign(stars=np.nan), {"rating": "stars", "min_rating": 3}, "requires ratings"),
        (PURCHASES.assign(total=PURCHASES["basket"] + 1).drop(columns="price"), {}, "the basket's total"),
        (
            PURCHASES.assign(time=PURCHASES["time"].mask(PURCHASES.index < 99, pd.Timestamp(0))),
            {},
            "--since 2024-03-05",
        ),
        (PURCHASES, {"users": pd.DataFrame({"user": [1, 1], "age": [3, 4]})}, "different values"),
        (PURCHASES, {"items": pd.DataFrame({"item": ["x"], "cost": [1]})}, "No id in column 'item'"),
        (PURCHASES, {"categories": 101}, "from 1 to 100"),
        (PURCHASES, {"actions": {"1": "bye"}}, "Did you mean 'buy'"),
    ],
)
def test_invalid_or_ambiguous_input_is_rejected_with_specific_message(table, options, message):
    with pytest.raises(InputError, match=message):
        read_checked_log(table, **options)


def test_purchase_with_low_rating_keeps_spend_but_is_not_liked():
    log = read_checked_log(PURCHASES.assign(rating=np.where(PURCHASES["item"] == 100, 1, 5)))
    assert (log.log_summary.total_spend, log.log_summary.dropped_row_counts) == (TOTAL_SPEND, {})
    assert log.lines["liked"].tolist() == (log.items["item"][log.lines["item"]] != 100).tolist()
    assert read_checked_log(PURCHASES).lines["liked"].all()
    duplicated = pd.concat([PURCHASES.assign(rating=1), PURCHASES.assign(rating=5)])
    assert read_checked_log(duplicated).lines.equals(read_checked_log(duplicated[::-1]).lines)


def test_formula_escaping_of_exported_text_is_removed_on_read(tmp_path):
    purchases = PURCHASES.assign(item="-" + PURCHASES["item"].astype(str))
    purchases["category"] = purchases["category"].map({"A": "=x", "B": "'=x", "C": "'tis", "D": "+1 'n'-a"})
    purchases["item"] += "x"
    items = pd.DataFrame({"item": purchases["item"].unique(), "@home": "@yes"})
    for name, table in (("log", purchases), ("items", items)):
        write_table(pa.Table.from_pandas(table), tmp_path / f"{name}.csv")
    assert "'-100x" in (tmp_path / "log.csv").read_text()
    reread_log = read_checked_log(tmp_path / "log.csv", items=tmp_path / "items.csv")
    assert reread_log.items.equals(read_checked_log(purchases, items=items).items)


def make_users_table(**dates):
    """Return a users table in which only user 1 has values in the date columns `dates`. User 2 is omitted.

    In `PURCHASES`, user 1 buys from 1 March to 5 April.
    """
    return pd.DataFrame([{"user": 1, **dates}, *({"user": user} for user in range(3, 41))])


@pytest.mark.parametrize("as_file", [False, True])
def test_users_table_provides_observation_windows(tmp_path, as_file):
    users = make_users_table(start_date="01/03/2024 08:00", end_date="05/04/2024").assign(age=30)
    users.loc[1:2, "end_date"] = ["01/05/2024 00:00", "01/05/2024 12:30"]
    users.to_csv(tmp_path / "users.csv", index=False)
    users = tmp_path / "users.csv" if as_file else users
    log = read_checked_log(PURCHASES, users=users, joined="Start_Date", left="end_date", day_first=True)
    assert log.observation_windows.dtypes.to_dict() == {"start": "datetime64[us]", "end": "datetime64[us]"}
    windows = log.observation_windows.set_axis(log.users["user"])
    assert windows["start"].dropna().to_dict() == {1: pd.Timestamp("2024-03-01 08:00")}
    assert windows["end"].dropna().to_dict() == {
        1: pd.Timestamp("2024-04-06"),
        3: pd.Timestamp("2024-05-01"),
        4: pd.Timestamp("2024-05-01 12:30"),
    }
    assert list(log.users) == ["user", "age"]
    assert read_checked_log(PURCHASES, users=users).observation_windows is None


def test_observation_windows_apply_to_date_only_log():
    purchases = PURCHASES.assign(time=PURCHASES["time"].dt.normalize())
    users = make_users_table(start_date="2024-03-01 08:00", end_date=None)
    log = read_checked_log(purchases, users=users, joined="start_date", left="end_date")
    assert log.observation_windows["start"].dropna().tolist() == [START_TIME]
    assert log.observation_windows["end"].isna().all()
    assert list(
        read_checked_log(purchases, users=users.assign(start_date=20240101), joined="start_date").users
    ) == ["user"]
    with pytest.raises(InputError, match="user 1 bought on 2024-04-05, but left on 2024-04-04"):
        read_checked_log(
            purchases, users=make_users_table(end_date=pd.Timestamp("2024-04-04")), left="end_date"
        )


@pytest.mark.parametrize(
    ("users", "message"),
    [
        (
            make_users_table(start_date="2024-03-02", end_date=None),
            "user 1 bought on 2024-03-01 09:.*joined on 2024-03-02.*Correct",
        ),
        (
            make_users_table(start_date=None, end_date="2024-04-05 08:00"),
            "user 1 bought on 2024-04-05 09:.*left on 2024-04-05 08",
        ),
        (
            make_users_table(start_date="2024-03-01", end_date="2024-02-29"),
            "user 1 joined on 2024-03-01, but left on 2024-02-29",
        ),
        (make_users_table(start_date="soon", end_date=None), "not a date"),
        (
            make_users_table(start_date=None, end_data=None),
            "--left: .* no column 'end_date'. Did you mean 'end_data'",
        ),
        (None, "--joined .* --users"),
    ],
)
def test_invalid_observation_windows_are_rejected(users, message):
    with pytest.raises(InputError, match=message):
        read_checked_log(PURCHASES, users=users, joined="start_date", left="end_date")
