"""Regular expressions that classify column names and cell values.

The `*_NAME_PATTERN` expressions apply to column names after `headers.normalize_name`.
"""

import re

# Columns that identify a person: names, contact details, and account or customer numbers.
IDENTIFIER_NAME_PATTERN = re.compile(
    r"^(first|last|sur|full|given|family|middle|nick|user|customer|client|vor|nach)?name$|^(tel|ip)$"
    r"|email|phone|telefon|strasse|mobile|iban|passport|^ssn$|address|street"
    r"|(card|account|member|loyalty|customer|user|household)(no|nr|num|number|id)$"
)
# Columns whose digits are categorical codes rather than quantities.
CODE_NAME_PATTERN = re.compile(r"zip|postal|code$|(?<!pa)id$")
# Columns whose numbers are quantities rather than ids.
QUANTITY_NAME_PATTERN = re.compile(
    r"^age|income|salary|balance|spen[dt]|score|limit|points|tenure|days|months|years"
)
EMAIL_PATTERN = r"\S+@\S+\.\w+"
DATE_PATTERN = r"\d{4}-\d\d-\d\d|\d\d?[./-]\d\d?[./-]\d{2,4}"

# The start of text that a spreadsheet would evaluate as a formula. The writer escapes such text with an apostrophe.
# Text that already has leading apostrophes is escaped too, so the reader can always remove exactly one.
FORMULA_PREFIX_PATTERN = r"'*[=+@\t\r-]"
