"""Strawberry's Relay connection over 230 parts, with its default limit of 100 to a page."""

from collections.abc import Iterable

import strawberry
import uvicorn
from strawberry import relay
from strawberry.asgi import GraphQL


@strawberry.type
class Part(relay.Node):
    number: relay.NodeID[int]

    @strawberry.field
    def size(self) -> int:
        return self.number

    @strawberry.field
    def price(self) -> int | None:
        if self.number == 150:
            raise RuntimeError("private words")
        return 1

    @relay.connection(relay.ListConnection["Part"])
    def spares(self) -> Iterable["Part"]:
        return [Part(number=number) for number in range(3)]


@strawberry.type
class Query:
    @relay.connection(relay.ListConnection[Part])
    def parts(self, above: int = 0) -> Iterable[Part]:
        return [Part(number=number) for number in range(above + 1, 231)]


uvicorn.run(GraphQL(strawberry.Schema(Query)), host="127.0.0.1", port=0)
