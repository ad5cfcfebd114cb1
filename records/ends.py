"""The identity of a source or destination, and when two are the same."""

import msgspec


class End(msgspec.Struct, frozen=True, kw_only=True):
    """Hashes of where a block leads, and of the account that it opens there. It is stored, so its names must stay."""

    place: int  # The address, without its query parameters.
    options: dict[str, int] = {}  # Each query parameter's value.
    credentials: str = ""  # Empty where there are none, and for a database, which is known by its server and name.
    account: int | None = None  # The block's `account`.

    def has_address_of(self, other: "End") -> bool:
        """Whether the two addresses differ at most in spelling and page size."""
        return (self.place, self.options) == (other.place, other.options)

    def has_place_of(self, other: "End") -> bool:
        """As `has_address_of`, but either may have query parameters that the other lacks. Destinations compare so."""
        agree = all(other.options.get(name, value) == value for name, value in self.options.items())
        return self.place == other.place and agree

    def has_account_of(self, earlier: "End") -> bool | None:
        """Whether this opens the account that `earlier` did. None where other credentials leave that open."""
        if self.account is not None:
            return earlier.account in (None, self.account)
        return True if self.credentials == earlier.credentials else None
