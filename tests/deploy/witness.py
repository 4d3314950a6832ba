import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Witness(ThreadingHTTPServer):
    """Commands report here as they start, since a lost pod takes its own record along. It can hold them back."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.reports = []
        self.released = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        return self

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """Killed commands hang up."""

    @staticmethod
    def command(run, step, hold=False):
        return f"curl --silent --fail http://witness.test/{run}/{step}/$(id -u){'?hold' * hold}"


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path, _, hold = self.path.partition("?")
        self.server.reports.append(tuple(int(part) for part in path.split("/")[1:]))
        if hold:
            self.server.released.wait()
        self.send_response(204)
        self.end_headers()

    def log_message(self, *_):
        pass
