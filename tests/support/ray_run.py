"""Captures on two Ray workers, of which one dies. The other generates, decodes and resamples.

It also has that worker ask a scripted server, and then asks that from this process alone.

Run as `python ray_run.py MODEL CORPUS`, in a network namespace that has only loopback.
"""

import sys
import time
from pathlib import Path
from threading import Thread

import ray
from completions_server import completions_server
from ray.cluster_utils import Cluster
from transformers import AutoTokenizer

import psc_capture
from psc_core import Workers, decode
from psc_maps.rollouts.settings import Resample
from psc_maps.stages.resample import ResamplePlan

model, corpus = sys.argv[1:]
node = {"object_store_memory": 80 * 2**20}
cluster = Cluster(
    initialize_head=True, head_node_args={"num_cpus": 0, "include_dashboard": False, **node}
)
nodes = [cluster.add_node(num_cpus=1, **node) for _ in range(2)]


def shards():
    return len(list(Path("store").glob("*.parquet")))


def kill_a_worker():
    while shards() < 4:
        time.sleep(0.01)
    print("killed at", shards())
    cluster.remove_node(nodes[0], allow_graceful=False)


def echo(request):
    """Tokens that depend on the prompt and the seed."""
    return [*request["prompt"][-5:], 2 + request["seed"] % 250]


def ask_server(address, place, workers):
    flags = {"samples": 3, "api_base": address, "workers": workers}
    psc_capture.generate(corpus, model, f"served-corpus{place}.jsonl", **flags)
    decode("store", "regenerated", f"served-predictions{place}.jsonl", **flags)


try:
    killer = Thread(target=kill_a_worker, daemon=True)
    killer.start()
    psc_capture.capture(
        corpus, model, "store", held_out=0.2, workers=Workers(ray=cluster.address, part_size=1)
    )
    killer.join()
    # The capture has connected by itself. The other stages share a connection, and so a worker.
    ray.init(address=cluster.address)
    workers = Workers(ray=cluster.address, part_size=8)
    psc_capture.generate(corpus, model, "corpus.jsonl", max_new_tokens=8, workers=workers)
    decode(
        "store", "continuation", "predictions.jsonl", options={"max_new_tokens": 8}, workers=workers
    )
    decode(
        "store",
        "regenerated",
        "regenerated.jsonl",
        options={"max_new_tokens": 8},
        samples=2,
        workers=workers,
    )
    settings = {"precision": 0.2, "limit": 6, "max_new_tokens": 8, "temperature": 1}
    for folder, sharing in (("futures", workers), ("futures-here", Workers())):
        ResamplePlan(Resample("store", "kind", folder, workers=sharing, **settings)).execute()
    words = AutoTokenizer.from_pretrained(model)
    with completions_server(echo, words, {"id": model}) as (address, _):
        ask_server(address, "", workers)
        ask_server(address, "-here", Workers())
finally:
    ray.shutdown()
    cluster.shutdown()
