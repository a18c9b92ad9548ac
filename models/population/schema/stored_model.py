"""The base class of the pydantic models that are stored in population.json."""

from pydantic import BaseModel, ConfigDict


class StoredModel(BaseModel, frozen=True):
    """An immutable model whose field aliases are the JSON keys of the stored format.

    The keys are frozen, because existing files must load. To rename a field, declare its key as the alias.
    Constructors take field names, and `model_dump` writes aliases.
    """

    model_config = ConfigDict(validate_by_name=True, validate_by_alias=True, serialize_by_alias=True)
