"""The `frame` source has no keys, since its rows belong to a run."""

from ...config.sync import EndpointSettings, Incremental


class FrameSettings(EndpointSettings, frozen=True, kw_only=True):
    address_keys = ()
    can_be_read_twice = False  # No other run has its rows, and they cannot move under this one.
    has_accounts = False

    def cursor_field(self, incremental: Incremental) -> str | None:
        if incremental.param or not incremental.field:
            raise ValueError("needs `incremental.field`, and no `param`")
        return incremental.field
