"""The sync that a history edits, and what it makes of a row, worked out without Rowcall."""

from dataclasses import dataclass

from support.project import QUICK_RETRY

ACCOUNTS = ("test", "live")
KEYS = (("id",), ("code",), ("id", "code"))
WHERES = (None, "gold", "silver")
_ALWAYS = {name: name for name in ("id", "code", "name", "amount")}
COLUMNS = {
    "all": _ALWAYS | {"tier": "tier"},
    "fewer": _ALWAYS,
    "renamed": _ALWAYS | {"level": "tier"},
    "refilled": _ALWAYS | {"tier": "code"},
}
TYPES = (None, {"amount": "bigint"}, {"name": "text"})


@dataclass(frozen=True)
class Address:
    account: str = ACCOUNTS[0]
    secret: int = 0  # How often the account's credential has been rotated.
    spelling: int = 0

    @property
    def token(self):
        return f"{self.account}-secret-{self.secret}"


@dataclass(frozen=True)
class Definition:
    mode: str
    incremental: bool
    changes_only: bool
    key: tuple = KEYS[0]
    where: str | None = None  # The tier that is left out.
    columns: str = "all"
    types: dict | None = None
    max_failed: int | str = "100%"
    page_size: int = 4
    names_accounts: bool = False
    source: Address = Address()
    destination: Address = Address()

    @property
    def remembers(self):
        return self.incremental or self.changes_only

    @property
    def shaping(self):
        return self.key, self.where, self.columns, self.types

    def shape(self, row):
        """The row as the destination must hold it, less its nulls. None if there is none, or it is filtered out."""
        if row is None or row["tier"] == self.where:
            return None
        return {name: row[field] for name, field in COLUMNS[self.columns].items() if row[field] is not None}

    def as_sync(self, source, destination):
        keys = {
            "source": source.block(self),
            "destination": destination.block(self),
            "mode": self.mode,
            "key": list(self.key),
            "where": self.where and f"tier != '{self.where}'",
            "columns": None if self.columns == "all" else COLUMNS[self.columns],
            "types": self.types,
            "incremental": source.incremental if self.incremental else None,
            "changes_only": self.changes_only,
            "max_failed": self.max_failed,
            "allow_mass_delete": True,  # The brake would hide a wrong delete behind a failed run.
            "retry": QUICK_RETRY | {"attempts": 2, "max_wait": "1ms"},
        }
        return {name: value for name, value in keys.items() if value is not None}
