"""An OpenAI-compatible server on loopback that answers as a test tells it to."""

import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread


@contextmanager
def chat_server(script):
    """Yields the address and the requests so far.

    `script(request)` returns a status to fail with, a `ValueError` for status 400, None to hang up,
    or the reply's text, alone or with its finish reason. The text may also be a whole
    message, with vLLM's `prompt_token_ids` and `token_ids`.
    """
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            requests.append(request)
            answer = script(request)
            if answer is None:
                return
            if isinstance(answer, ValueError):
                status, body = 400, {"error": {"message": str(answer)}}
            elif isinstance(answer, int):
                status, body = (
                    answer,
                    {"error": {"message": f"no: {self.headers['authorization']}"}},
                )
            else:
                text, reason = answer if isinstance(answer, tuple) else (answer, "stop")
                message = text if isinstance(text, dict) else {"content": text}
                choice = {"index": 0, "message": {"role": "assistant"} | message}
                choice["token_ids"] = message.get("token_ids")
                ids = {"prompt_token_ids": message.get("prompt_token_ids")}
                usage = {"prompt_tokens": 11, "completion_tokens": 7}
                status, body = (
                    200,
                    {"choices": [choice | {"finish_reason": reason}], "usage": usage} | ids,
                )
            self.answer(status, body)

        def do_GET(self):
            self.answer(
                200, {"shutdown_date": "2027-01-14" if self.path.endswith("/old") else None}
            )

        def answer(self, status, body):
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.send_header("retry-after-ms", "1")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v1", requests
        finally:  # Otherwise its thread would spin on the closed socket, and slow later tests.
            server.shutdown()
