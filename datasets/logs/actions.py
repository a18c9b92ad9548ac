"""Mapping from the values in a log's action column to the standard actions in `LOG_ACTIONS`."""

import numpy as np

from footfall.core.errors import InputError
from footfall.datasets.logs.options import LOG_ACTIONS, LogOptions
from footfall.datasets.parsing.headers import normalize_name
from footfall.datasets.parsing.table_reader import SourceTable
from footfall.datasets.parsing.values import parse_ids

ACTION_IGNORE, ACTION_RETURN, ACTION_BUY = map(LOG_ACTIONS.index, ("ignore", "return", "buy"))
_ACTION_SYNONYMS = {
    "click": "click clicked view viewed pv pageview viewitem productview detail browse",
    "collect": "collect fav favorite favourite wishlist addtowishlist like bookmark save",
    "cart": "cart addtocart addcart addtobasket addtobag",
    "buy": "buy bought purchase purchased transaction order sale payment",
    "return": "return refund cancel cancellation chargeback",
    "ignore": "ignore impression search removefromcart begincheckout",
}
_ACTION_BY_SYNONYM = {name: action for action, names in _ACTION_SYNONYMS.items() for name in names.split()}
# The codes of the `behavior_type` column in Alibaba's public logs.
_ALIBABA_ACTION_BY_CODE = {"1": "click", "2": "collect", "3": "cart", "4": "buy"}


def read_actions(
    table: SourceTable, column: str | None, options: LogOptions
) -> tuple[np.ndarray, dict[str, str]]:
    """Return each row's index into `LOG_ACTIONS` (-1 if missing), and a mapping from action code to action name.

    The action codes are the distinct values in `column`. If `column` is None, every row is a purchase.
    """
    if column is None:
        if options.actions:
            raise InputError(
                f"--actions requires an action column in {table.name}. Specify it with --action."
            )
        return np.full(len(table.frame), ACTION_BUY, np.int8), {}
    labels = parse_ids(table, column)
    codes = list(labels.cat.categories.astype(str))
    overrides = {code.casefold(): action for code, action in (options.actions or {}).items()}
    uses_alibaba_codes = normalize_name(column) == "behaviortype" and set(codes) <= set(
        _ALIBABA_ACTION_BY_CODE
    )
    # An override that contradicts Alibaba's mapping shows that the log uses a different coding.
    uses_alibaba_codes &= all(
        action in ("ignore", _ALIBABA_ACTION_BY_CODE.get(code)) for code, action in overrides.items()
    )
    defaults = _ALIBABA_ACTION_BY_CODE if uses_alibaba_codes else _ACTION_BY_SYNONYM
    action_by_code = {
        code: overrides.get(code.casefold()) or defaults.get(normalize_name(code), "") for code in codes
    }
    if unknown_codes := sorted(code for code in codes if not action_by_code[code]):
        suggested_mapping = {**(options.actions or {}), **dict.fromkeys(unknown_codes[:12], "ignore")}
        raise InputError(
            f"Column '{column}' of {table.name} has unknown actions: "
            f"{', '.join(unknown_codes[:12])}{' and more' if len(unknown_codes) > 12 else ''}. Copy "
            f'--actions "{",".join(f"{code}={action}" for code, action in suggested_mapping.items())}" and change '
            "each 'ignore' that should be click, collect, cart, buy or return. "
            "If the column does not contain actions, pass --action none."
        )
    action_indices = np.array([*(LOG_ACTIONS.index(action_by_code[code]) for code in codes), -1], np.int8)
    return action_indices[labels.cat.codes.to_numpy()], dict(sorted(action_by_code.items()))
