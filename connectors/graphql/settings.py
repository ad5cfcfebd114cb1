"""The keys of `graphql`."""

import re
from typing import Annotated, Any

from ...config.fields import JsonPath, Positive, checked
from ...config.sync import Incremental, SyncOptions
from ..shared.http.settings import ClientSettings

_PAGING_VARIABLES = ("first", "after")
_TEXT_OR_COMMENT = re.compile(r'"""(?:\\"""|[\s\S])*?(?:"""|\Z)|"(?:\\.|[^"\\\n])*"?|#.*')
_DECLARATION = re.compile(r"\$(\w+)\s*:\s*(\[[\w\s\[\]!]*\]|\w+)\s*(!?)\s*(=?)")
_PAGING_ARGUMENTS = re.compile(r"\(([^()]*\$(?:first|after)\b[^()]*)\)")
_BACKWARDS = re.compile(r"\b(last|before)\s*:")
_INPUT_OBJECT = re.compile(r"\{[^{}]*\}")


def _bare(query: str) -> str:
    return _TEXT_OR_COMMENT.sub(" ", query)


def _declared(query: str) -> dict[str, bool]:
    """Each variable, and whether it must be given."""
    return {name: bool(not_null) and not default for name, _, not_null, default in _DECLARATION.findall(_bare(query))}


def _pages_backwards(arguments: str) -> bool:
    """Whether these arguments have `last` or `before`, other than inside a filter."""
    while _INPUT_OBJECT.search(arguments):
        arguments = _INPUT_OBJECT.sub(" ", arguments)
    return bool(_BACKWARDS.search(arguments))


def _check_query(query: str) -> None:
    declared, rest = _declared(query), _DECLARATION.sub(" ", _bare(query))
    for name in _PAGING_VARIABLES:
        if name not in declared or not re.search(rf"\${name}\b", rest):
            raise ValueError(
                f"must declare `${name}` and pass it to the connection: "
                "query ($first: Int!, $after: String) { orders(first: $first, after: $after) { … } }"
            )
    # Given `last`, a server may leave out earlier rows and still say that no page follows.
    if any(_pages_backwards(arguments) for arguments in _PAGING_ARGUMENTS.findall(rest)):
        raise ValueError("pages backwards, which can skip rows; give the connection neither `last` nor `before`")
    if declared["after"]:
        raise ValueError("must let `$after` be null, as it is for the first page; remove the `!` from its type")
    if not all(re.search(rf"\b{name}\b", rest) for name in ("pageInfo", "hasNextPage", "(endCursor|cursor)")):
        raise ValueError("must select `pageInfo { hasNextPage endCursor }` on the connection")


class GraphqlSourceSettings(ClientSettings, frozen=True, kw_only=True):
    query: Annotated[str, checked(_check_query)]
    connection: JsonPath
    variables: dict[str, Any] = {}
    page_size: Positive = 1000
    total_is_estimate: bool = False
    address_keys = ("url", "query", "variables")
    takes_notation = True

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in self.variables:
            if name in _PAGING_VARIABLES:
                raise ValueError(f"sets `variables.{name}`, which paging fills in; the size of a page is `page_size`")
            if name not in self.own_variables():
                raise ValueError(f"sets `variables.{name}`, but its `query` declares no `${name}`")

    def own_variables(self) -> set[str]:
        return _declared(self.query).keys() - _PAGING_VARIABLES

    def templates(self) -> list[Any]:
        return [self.variables]

    def parameters_used(self) -> set[str]:
        return super().parameters_used() | (self.own_variables() - self.variables.keys())

    def check_against(self, sync: SyncOptions) -> None:
        super().check_against(sync)
        given = {*_PAGING_VARIABLES, *self.variables, *sync.parameters}
        if sync.incremental and sync.incremental.param and sync.incremental.start:
            given.add(sync.incremental.param)
        for name, is_required in _declared(self.query).items():
            if is_required and name not in given:
                raise ValueError(
                    f"needs a value for `${name}`: under `variables` or `parameters`, or from `incremental.start`"
                )

    def cursor_field(self, incremental: Incremental) -> str:
        if not incremental.field:
            raise ValueError("needs `incremental.field`, such as updatedAt")
        if incremental.param and incremental.param not in self.own_variables():
            raise ValueError("needs `incremental.param` to name a variable that its `query` declares, without the `$`")
        return incremental.field
