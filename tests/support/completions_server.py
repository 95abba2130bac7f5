"""A server on loopback that continues token ids as a test tells it to, in vLLM's words."""

import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread


@contextmanager
def completions_server(script, tokenizer, card=None, *, ids=True, detokenizes=True, added=0):
    """Yields the address and the requests for completions so far.

    `script(request)` returns the tokens to write, of which the server sends as many as were asked
    for; or a status to fail with, None to hang up, or a whole reply. `card` is the entry of
    `/v1/models`, and `added` the number of tokens that the server puts before a prompt.
    """
    requests = []

    def completion(request, tokens):
        sent = tokens[: request["max_tokens"]]
        choice = {
            "text": tokenizer.decode(sent, skip_special_tokens=True),
            "token_ids": sent if ids else None,
            "finish_reason": "length" if len(sent) == request["max_tokens"] else "stop",
        }
        return {"choices": [choice], "usage": {"prompt_tokens": len(request["prompt"]) + added}}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            if self.path == "/detokenize" and detokenizes:
                self.answer(200, {"prompt": tokenizer.decode(request["tokens"])})
            elif self.path == "/v1/completions":
                requests.append(request)
                self.complete(request, script(request))
            else:
                self.answer(404, {})

        def complete(self, request, answer):
            if isinstance(answer, list):
                self.answer(200, completion(request, answer))
            elif isinstance(answer, int):
                self.answer(answer, {"error": {"message": f"no: {self.headers['authorization']}"}})
            elif answer is not None:
                self.answer(200, answer)

        def do_GET(self):
            if card and self.path == "/v1/models":
                self.answer(200, {"data": [{"owned_by": "vllm"} | card]})
            else:
                self.answer(404, {})

        def answer(self, status, body):
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.send_header("retry-after-ms", "1")
            self.end_headers()
            self.wfile.write(body if isinstance(body, bytes) else json.dumps(body).encode())

        def log_message(self, *arguments):
            pass

    class Server(ThreadingHTTPServer):
        request_queue_size = 64

    with Server(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", requests
        finally:
            server.shutdown()
