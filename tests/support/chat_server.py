"""An OpenAI-compatible server on loopback that answers as a test tells it to."""

import json
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread


@contextmanager
def chat_server(script):
    """Yields the address and the requests so far.

    `script(request)` returns a status to fail with, None to hang up, or the reply's text, alone or
    with its finish reason. In place of the text, it may give the whole message.
    """
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["content-length"])))
            requests.append(request)
            answer = script(request)
            if answer is None:
                return
            if isinstance(answer, int):
                status, body = (
                    answer,
                    {"error": {"message": f"no: {self.headers['authorization']}"}},
                )
            else:
                text, reason = answer if isinstance(answer, tuple) else (answer, "stop")
                message = text if isinstance(text, dict) else {"content": text}
                choice = {"index": 0, "message": {"role": "assistant"} | message}
                usage = {"prompt_tokens": 11, "completion_tokens": 7}
                status, body = (
                    200,
                    {"choices": [choice | {"finish_reason": reason}], "usage": usage},
                )
            self.send_response(status)
            self.send_header("content-type", "application/json")
            self.send_header("retry-after-ms", "1")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, *arguments):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/v1", requests
        server.shutdown()
