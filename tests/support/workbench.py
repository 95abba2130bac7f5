"""The real workbench on loopback, and a client that does what its page does."""

import threading
import time
from contextlib import contextmanager

import httpx

import psc_capture
import psc_maps
from psc_eval.settings import Serve
from psc_eval.workbench.server import serving

UNIT = "tokens:5"
TARGET = "matches:^.?e"
_PATIENCE = 60


def make_study(folder, model, corpus):
    """Fills a folder with a store and a forecast that can be pushed along."""
    psc_capture.capture(corpus, model, folder / "store", held_out=0.2, unit=UNIT)
    psc_maps.forecast(
        folder / "store", TARGET, folder / "forecast", no_context=True, layers="1", against="none"
    )
    return folder


@contextmanager
def running(*folders, **settings):
    """Serves in this process, on any free port, and gives a `Client`. It needs an `output`."""
    with serving(Serve(folders, port=0, **settings)) as (address, workbench):
        worker = threading.Thread(target=workbench.worker.run)
        worker.start()
        try:
            with Client(address) as client:
                yield client
        finally:
            workbench.jobs.close()
            worker.join()


class Client(httpx.Client):
    def __init__(self, address):
        super().__init__(base_url=address, trust_env=False, timeout=_PATIENCE)
        self.address = address

    def read(self, path, **query):
        response = self.get(f"api/{path}", params=query)
        assert response.status_code == 200, response.text
        return response.json()

    def command(self, path, **body):
        response = self.post(f"api/{path}", json=body)
        assert response.status_code == 200, response.text
        return response.json()

    def ask(self, prompt, **settings):
        return self.command("branches", messages=[{"role": "user", "content": prompt}], **settings)

    def wait_until(self, is_met):
        """Returns the whole state, once it meets a condition."""
        deadline = time.monotonic() + _PATIENCE
        while not is_met(state := self.read("state")):
            assert time.monotonic() < deadline, state["jobs"]
            self.read("state", since=state["version"])
        return state

    def idle(self):
        ended = ("done", "stopped", "failed")
        return self.wait_until(lambda state: all(job["state"] in ended for job in state["jobs"]))

    def result(self, answer):
        """Returns the branch of a command's answer, once all work is over."""
        [branch] = [found for found in self.idle()["branches"] if found["id"] == answer["branch"]]
        return branch

    def clear(self):
        """Removes every branch, which also stops its jobs."""
        for branch in self.read("state")["order"]:
            self.command(f"branches/{branch}/remove")
        self.idle()
