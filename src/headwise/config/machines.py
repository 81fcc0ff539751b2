"""The settings that say where a study runs. Only `processes` touches a result, through dropout's draws."""

import re
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import Field, model_validator

from headwise.config.base import Settings

# Each address's schemes, and where its password belongs.
_ADDRESSES = {
    "tracking_uri": (("http", "https"), "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD"),
    "sweep_storage": (("postgresql", "postgres", "postgresql+psycopg"), "PGPASSWORD or ~/.pgpass"),
}


class Machines(Settings):
    processes: Annotated[int, Field(ge=1, le=256)] = 1
    tracking_uri: str | None = None
    sweep_storage: str | None = None

    @model_validator(mode="before")
    @classmethod
    def _check_addresses(cls, values: Any) -> Any:
        """Checked with the whole section, since the error about a single key would repeat its value."""
        for name, (schemes, place) in _ADDRESSES.items():
            if not isinstance(values, dict) or values.get(name) is None:
                continue
            address = str(values[name])
            if re.search(r"://[^/]*:.*@|password=", address, re.IGNORECASE):
                raise ValueError(f"{name} holds a password, which would be committed and logged. Put it in {place}.")
            if not address.startswith(tuple(f"{scheme}://" for scheme in schemes)):
                raise ValueError(f"{name} must start with {schemes[0]}:// or {schemes[1]}://")
            try:
                _ = urlsplit(address).port
            except ValueError:
                raise ValueError(f"{name} has no valid host and port") from None
        return values
