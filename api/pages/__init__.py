"""The web pages: rendered on the server, behind the API's tokens."""

from fastapi import FastAPI

from . import access, actions, assets, views


def mount(app: FastAPI) -> None:
    for router in (assets.router, access.router, views.router, actions.router):
        app.include_router(router, include_in_schema=False)
    for status in (404, 405):
        app.add_exception_handler(status, access.refuse_a_wrong_address)
