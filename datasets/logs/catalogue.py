"""Assignment of categories and unit costs to the items sold in a log."""

import numpy as np
import pandas as pd

from footfall.datasets.logs.item_clustering import cluster_items
from footfall.datasets.logs.log import OTHER_LABEL

_FEE_NAME_PATTERN = (
    r"(?i)\b(?:postage|shipping|carriage|freight|delivery|fees?|charges?|commission|manual|discount)\b|^post$"
)
_BEST_SELLER_COUNT = 100  # the number of items, by descending spend, that are checked for fee names


def add_categories_and_costs(
    items: pd.DataFrame, lines: pd.DataFrame, max_categories: int
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return a copy of `items` with a category column, and the entries for the parse report.

    To stay within `max_categories`, the categories with the lowest spend are merged into `OTHER_LABEL`. If no item has
    a category, the items are clustered by their buyers. If any line has a cost, a column of unit costs is added too.
    """
    item = lines["item"].to_numpy()
    item_spend = pd.Series(np.bincount(item, lines["spend"]))
    items = items.copy()
    parse_report = {}
    if "category" in items and items["category"].notna().any():
        source_category = items["category"]
        category = source_category.fillna(OTHER_LABEL)
        category_spend = item_spend.groupby(category, sort=False).sum()
        parse_report["categories"] = f"{source_category.nunique():,} in the input"
        if len(category_spend) > max_categories:
            top_categories = (
                category_spend.drop(OTHER_LABEL, errors="ignore").nlargest(max_categories - 1).index
            )
            category = category.where(category.isin(top_categories), OTHER_LABEL)
            # The original category is preserved as "subcategory". A subcategory column of the input moves to the
            # stored column "given_subcategory".
            if "subcategory" in items:
                items["given_subcategory"] = items["subcategory"]
            items["subcategory"] = source_category
            parse_report["categories"] += (
                f"; all but the {max_categories - 1} largest are merged into {OTHER_LABEL} (see --categories)"
            )
        if missing_count := source_category.isna().sum():
            parse_report["categories"] += (
                f"; {missing_count:,} items without a category are assigned to {OTHER_LABEL}"
            )
    else:
        cluster = cluster_items(lines["user"].to_numpy(), item, lines["spend"].to_numpy(), max_categories)
        category = (
            pd.Series(cluster + 1).map("GROUP {}".format) if cluster.any() else pd.Series("ALL", items.index)
        )
        description = (
            f"items are clustered into {category.nunique()} groups by their buyers"
            if cluster.any()
            else "all items are in one category"
        )
        parse_report["categories"] = f"none in the input, so {description}"
    items["category"] = category.astype("str")
    if "cost" in lines and lines["cost"].notna().any():
        items["cost"], parse_report["costs"] = _estimate_unit_costs(lines, category, item_spend)
    if hint := _format_fee_hint(items, item_spend):
        parse_report["hint"] = hint
    return items, parse_report


def _estimate_unit_costs(
    lines: pd.DataFrame, category: pd.Series, item_spend: pd.Series
) -> tuple[pd.Series, str]:
    """Return each item's unit cost, and a description for the parse report.

    The unit cost is the item's total cost divided by its total `quantity`. Cleaning sets the quantity of a line that is
    sold by weight to 1, so this preserves the profit margin of such items. A missing cost is imputed from the
    cost-to-price ratio of the item's category, or of all items if the category has no costs.
    """
    item_totals = (
        lines.dropna(subset="cost")
        .groupby("item")[["cost", "quantity", "spend"]]
        .sum()
        .reindex(item_spend.index)
    )
    category_totals = item_totals.groupby(category).transform("sum")
    cost_ratio = (category_totals["cost"] / category_totals["spend"]).fillna(
        item_totals["cost"].sum() / item_totals["spend"].sum()
    )
    unit_cost = item_totals["cost"] / item_totals["quantity"]
    missing_count = unit_cost.isna().sum()
    description = f"available for {len(unit_cost) - missing_count:,} items"
    if missing_count:
        description += f"; for {missing_count:,} more, imputed from their category's ratio of cost to price"
    return unit_cost.fillna(
        cost_ratio * item_spend / np.bincount(lines["item"], lines["quantity"])
    ), description


def _format_fee_hint(items: pd.DataFrame, item_spend: pd.Series) -> str | None:
    """Return a hint to exclude best sellers whose name or id suggests a fee, or None if there are none."""
    best_sellers = items.loc[item_spend.nlargest(_BEST_SELLER_COUNT).index]
    ids = best_sellers["item"].astype(str)
    names = best_sellers["name"].fillna(ids) if "name" in best_sellers else ids
    fee_rows = best_sellers.index[names.str.contains(_FEE_NAME_PATTERN) | ids.str.contains(_FEE_NAME_PATTERN)]
    if fee_rows.empty:
        return None
    fee_list = ", ".join(
        f"{names[row]} ({item_spend[row] / item_spend.sum():.1%} of revenue)" for row in fee_rows
    )
    flags = " ".join(f'--exclude "{item_id}"' for item_id in ids[fee_rows])
    return f"these items look like fees rather than goods: {fee_list}; pass {flags} to exclude them"
