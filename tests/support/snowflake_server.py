"""`snowflake_server.py PASSWORD` serves fakesnow on loopback, mended where it departs from Snowflake's docs."""

import gzip
import importlib
import json
import socket
import sys
from string import Template

import pyarrow as pa
import uvicorn
from fakesnow import arrow, info_schema, transforms
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

server = importlib.import_module("fakesnow.server")  # A function of that name hides it.

# Every table would have been made in 1970.
_TABLES = info_schema.SQL_CREATE_INFORMATION_SCHEMA_TABLES_VIEW.template
info_schema.SQL_CREATE_INFORMATION_SCHEMA_TABLES_VIEW = Template(
    _TABLES.replace('to_timestamp(0)::timestamptz AS "CREATED"', 'to_timestamp(tables.table_oid) AS "CREATED"')
)
# NUMBER(38, 0) would hold only 64 bits.
_narrowed = transforms.integer_precision
transforms.integer_precision = lambda node: node if node.args.get("expressions") else _narrowed(node)
server.shared_fs.duck_conn.execute("SET GLOBAL autoinstall_known_extensions = false; SET GLOBAL threads = 1")
server.shared_fs.connect("ROWCALL")
# It lacks this function, and also the policies and tags that Rowcall looks for with it.
server.shared_fs.duck_conn.execute("CREATE MACRO ROWCALL.main.get_ddl(kind, name) AS 'create or replace TABLE'")


def put_stage(node, *rest, real=transforms.put_stage):
    """It would not take a stage's name in single quotes."""
    if node.key == "put":
        node.args["target"].set("this", node.args["target"].text("this").strip("'"))
    return real(node, *rest)


def stage_info(request, put, reply, real=server.gcs_stage_info):
    """It would ignore OVERWRITE, and name no region. With `endPoint`, no client looks for Google's own storage."""
    reply["overwrite"] = True
    return real(request, put, reply) | {"region": "test", "endPoint": request.url.netloc}


def timestamps(values, real=arrow.timestamp_to_sf_struct):
    """It would send a null as a time whose parts are null."""
    parts = real(values.fill_null(pa.scalar(0, values.type)))
    return pa.StructArray.from_arrays(parts.flatten(), fields=list(parts.type), mask=values.combine_chunks().is_null())


async def sign_in(request):
    """It would take any password, and its reply lacks what the newer connector needs."""
    body = await request.body()
    given = json.loads(gzip.decompress(body) if request.headers.get("Content-Encoding") == "gzip" else body)["data"]
    if given.get("PASSWORD") == sys.argv[1]:
        reply = json.loads((await server.login_request(request)).body)
        reply["data"] |= {"masterToken": "unused", "sessionId": 1, "validityInSeconds": 3600}
        return JSONResponse(reply)
    refusal = "Incorrect username or password was specified."
    return JSONResponse({"data": {}, "code": "390100", "message": refusal, "success": False})


transforms.put_stage, server.gcs_stage_info, arrow.timestamp_to_sf_struct = put_stage, stage_info, timestamps
app = Starlette(routes=[Route("/session/v1/login-request", sign_in, methods=["POST"]), *server.routes])
with socket.create_server(("127.0.0.1", 0)) as listener:
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    print(f"Listening on {listener.getsockname()[1]}.", flush=True)
    uvicorn.Server(uvicorn.Config(app, access_log=False, timeout_keep_alive=3600)).run([listener])
