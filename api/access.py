"""Who may use a route."""

from typing import Annotated, Any

from fastapi import Depends, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer

from ..service import tokens
from ..store.tokens import Role
from .pool import Pool

_bearer = HTTPBearer(scheme_name="token", description="From `rowcall token create --role ROLE`.", auto_error=False)


def needs(role: Role) -> Any:
    """A dependency that refuses every other caller. FastAPI reads a declared body first, so routes declare none."""

    async def check(pool: Pool, given: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]) -> Role:
        if given is None:
            raise _unknown("Send a token as `Authorization: Bearer TOKEN`. `rowcall token create` makes one.")
        held = await pool.call(tokens.role_of, given.credentials)
        if held is None:
            raise _unknown("The token is unknown or revoked. `rowcall token create` makes a new one.")
        check_role(held, role)
        return held

    return Depends(check)


def check_role(held: Role, needed: Role) -> None:
    if not tokens.allows(held, needed):
        raise HTTPException(403, f"This needs a token with the role `{needed}`, and this one has `{held}`.")


def _unknown(message: str) -> HTTPException:
    return HTTPException(401, message, {"WWW-Authenticate": "Bearer"})
