"""NDIF's own server on loopback: its API, its Redis messages, its model actor and its sandbox.

Its Ray scheduler needs a GPU, so a loop here hands requests to the actor. The key database and the
object store are stood in for too. Run as a script, this prints its port. It cannot import psc.
"""

import asyncio
import os
import pickle
import socket
import subprocess
import sys
import sysconfig
from contextlib import contextmanager
from pathlib import Path

VERSION = "0.1.2"
KEY = "00000000-0000-0000-0000-000000000001"


@contextmanager
def running(folder):
    """Yields the address. The package asks for Python 3.12, but needs nothing that 3.11 lacks."""
    install = ["uv", "pip", "install", "-q", "--no-deps", "--no-config", "--python-version", "3.12"]
    subprocess.run([*install, "--target", folder / "ndif", f"ndif=={VERSION}"], check=True)
    # Without `site`, Python does not find the packages of this workspace.
    python, path = folder / "python", f"{folder / 'ndif'}:{sysconfig.get_path('purelib')}"
    python.write_text(f'#!/bin/sh\nPYTHONPATH="{path}" exec "{sys.executable}" -S "$@"\n')
    python.chmod(0o755)
    redis = ["redis-server", "--port", "0", "--save", "", "--unixsocket", folder / "r"]
    settings = os.environ | {"NDIF_REDIS_URL": f"unix://{folder / 'r'}"}
    with (
        subprocess.Popen(redis, stdout=subprocess.DEVNULL, cwd=folder) as store,
        subprocess.Popen(
            [python, "-P", __file__, python], stdout=subprocess.PIPE, env=settings
        ) as server,
    ):
        try:
            yield f"http://127.0.0.1:{int(server.stdout.readline())}"
        finally:
            server.kill()
            store.kill()


async def serve(python):
    import json

    import nnsight
    import uvicorn
    from fastapi import HTTPException, Request, Response
    from ndif.common.providers.postgres import PostgresProvider
    from ndif.common.providers.redis import RedisProvider
    from ndif.common.schema import Status
    from ndif.services.api import app as api
    from ndif.services.ray.deployments.modeling.util import resolve_dtype
    from ndif.services.ray.sandbox.host import spawn
    from ndif.services.ray.sandbox.model import SandboxModelDeployment

    listener = socket.create_server(("127.0.0.1", 0))
    port, faults, results, actors = listener.getsockname()[1], [], [], {}

    class Actor(SandboxModelDeployment):
        """On a CPU, and with one sandbox for all requests, since each takes seconds to start."""

        def __init__(self, key):
            self.model_key, self.gpu_mem_bytes_by_id, self.cached = key, {}, False
            self.dtype, self.kill_switch, self.kill_reason = (
                resolve_dtype("float32"),
                asyncio.Event(),
                None,
            )
            self.model = nnsight.TransformersModel.from_model_key(
                key, dispatch=True, device_map="cpu"
            )
            self.model._module.requires_grad_(False)
            self.pool, self.sandbox = self, spawn(python, timeout=120, model_key=key)

        def acquire(self):
            return self.sandbox

        def cleanup(self):
            self.model.interleaver.cancel()

        def prepare_result(self, request, data):
            results.append(super().prepare_result(request, data))
            return results[-1]

        def upload_bytes(self, request, data):
            return f"http://127.0.0.1:{port}/results/{len(results) - 1}"

    async def keys(query, key):
        return [{"user_id": 1, "email": None, "user_tag": None}] * (str(key) == KEY)

    async def scripted_status():
        if faults and isinstance(faults[0], int):
            raise HTTPException(faults[0], f"status {faults.pop(0)}")

    PostgresProvider.enabled, PostgresProvider.fetch = lambda: True, keys
    RedisProvider._max_publish_bytes = 20_000
    api.app.dependency_overrides[api.require_ray_connection] = scripted_status

    @api.app.get("/results/{number}")
    async def result(number: int):
        return Response(results[number])

    @api.app.get("/sizes")
    async def sizes():
        return [len(result) for result in results]

    @api.app.post("/script")
    async def script(given: Request):
        faults[:] = await given.json()

    async def dispatch(request):
        assert not request.trusted
        fault = faults.pop(0) if faults else None
        if fault == "queue":
            request.respond(Status.QUEUED, "Added to Queue at position 7.")
        elif fault == "drop":  # The API closes the socket when a result has expired.
            RedisProvider.sync_client.publish(request.session_id, api.RESULT_NOTICE + b"gone")
        elif fault:
            request.respond(Status.ERROR, fault)
        else:
            if request.model_key not in actors:
                assert Path(json.loads(request.model_key.partition(":")[2])["repo_id"]).is_dir()
                actors[request.model_key] = await asyncio.to_thread(Actor, request.model_key)
            actors[request.model_key].execution_timeout = None
            await actors[request.model_key].run(request)

    server = uvicorn.Server(uvicorn.Config(api.app, log_level="critical"))
    serving = asyncio.create_task(server.serve([listener]))
    print(port, flush=True)
    sys.stdout = sys.stderr
    while not serving.done():
        _, pickled = await RedisProvider.async_bytes_client.brpop(api.QUEUE_CONFIG.queue_key)
        await dispatch(pickle.loads(pickled))


if __name__ == "__main__":
    asyncio.run(serve(sys.argv[1]))
