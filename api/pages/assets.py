"""The style sheet, the script and the icon. They hold no data, so they need no token."""

from hashlib import blake2b
from pathlib import Path

from fastapi import APIRouter, Response

_TYPES = {".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
_FILES = {
    file.name: file.read_bytes() for file in Path(__file__).with_name("static").iterdir() if file.suffix in _TYPES
}
_VERSION = blake2b(b"".join(_FILES[name] for name in sorted(_FILES)), digest_size=6).hexdigest()

router = APIRouter()


def address(name: str) -> str:
    """A static file's address. It changes with the content, so a browser may keep each file for good."""
    return f"/static/{name}?v={_VERSION}"


@router.get("/static/{name}")
async def asset(name: str) -> Response:
    if name not in _FILES:
        return Response("There is no such file.", 404, media_type="text/plain")
    headers = {"Cache-Control": "max-age=31536000, immutable", "X-Content-Type-Options": "nosniff"}
    return Response(_FILES[name], media_type=_TYPES[Path(name).suffix], headers=headers)
