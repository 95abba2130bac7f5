"""A stand-in for NDIF on loopback, built on nnsight's own request format. It cannot import psc.

Run as `python ndif_host.py MODEL_FOLDER`. It prints its port. `POST /script` takes a list of faults
to commit on the next requests, and `GET /sizes` lists the bytes of each result so far.
"""

import asyncio
import io
import socket
import sys
import traceback
import uuid
from importlib.abc import MetaPathFinder

import nnsight
import torch
import zstandard
from aiohttp import web
from nnsight.schema.request import RequestModel
from nnsight.schema.response import ResponseModel
from nnsight.tracing import tracer as tracing


class NoPsc(MetaPathFinder):
    def find_spec(self, name, path, target=None):
        if name.startswith("psc_"):
            raise ModuleNotFoundError(f"No module named {name!r}")


sys.meta_path.insert(0, NoPsc())
model = nnsight.TransformersModel(
    sys.argv[1], task="text-generation", dispatch=True, device_map="cpu"
)
sockets, results, faults = {}, {}, []
routes = web.RouteTableDef()


def execute(request, blob, fault):
    if fault == "memory":
        raise torch.OutOfMemoryError("CUDA out of memory.")
    tracer = RequestModel.deserialize(
        blob, model._remoteable_persistent_objects(), request.compress
    )
    tracing.inc()
    try:
        tracer.execute(tracer.info.code)
        saved = {k: v for k, v in tracer.info.frame.f_locals.items() if id(v) in tracing._saves()}
    finally:
        tracing.dec()
    if fault == "shape":
        saved["result"][0] = saved["result"][0][0]
    buffer = io.BytesIO()
    torch.save(saved, buffer)
    return zstandard.compress(buffer.getvalue()) if request.compress else buffer.getvalue()


@routes.get("/subscribe")
async def subscribe(http):
    connection, session = web.WebSocketResponse(), uuid.uuid4().hex
    await connection.prepare(http)
    sockets[session] = connection
    await connection.send_json({"session_id": session})
    async for _ in connection:
        pass
    return connection


@routes.post("/request")
async def submit(http):
    form, job, fault = await http.post(), uuid.uuid4().hex, faults.pop(0) if faults else None
    if isinstance(fault, int):
        return web.json_response({"detail": f"status {fault}"}, status=fault)
    request = RequestModel.model_validate_json(form["data"])
    connection = sockets[request.session_id]
    if fault == "drop":
        asyncio.ensure_future(connection.close())  # noqa: RUF006
    elif fault != "silence":
        try:
            results[job] = execute(request, form["blob"].file.read(), fault)
            done = ResponseModel(
                id=job, status="COMPLETED", data=f"http://{http.host}/result/{job}"
            )
        except Exception:
            done = ResponseModel(id=job, status="ERROR", description=traceback.format_exc())
        await connection.send_str(done.model_dump_json())
    return web.Response(text=ResponseModel(id=job, status="RECEIVED").model_dump_json())


@routes.get("/result/{job}")
async def result(http):
    return web.Response(body=results[http.match_info["job"]])


@routes.post("/script")
async def script(http):
    faults[:] = await http.json()
    return web.Response()


@routes.get("/sizes")
async def sizes(http):
    return web.json_response([len(blob) for blob in results.values()])


application = web.Application(client_max_size=2**28)
application.add_routes(routes)
listener = socket.create_server(("127.0.0.1", 0))
print(listener.getsockname()[1], flush=True)
web.run_app(application, sock=listener, print=None, shutdown_timeout=0)
