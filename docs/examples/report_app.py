"""Start a report in the background, wait for its webhook, and print a link that any browser can download.

usage: report_app.py SALES_CSV WEBHOOK_URL PORT

The sales-report skill must be published, and the server must reach PORT of this machine at WEBHOOK_URL.
"""

import sys
from http.server import BaseHTTPRequestHandler, HTTPServer

from openai import InvalidWebhookSignatureError
from openai.types.webhooks import UnwrapWebhookEvent

from skillyard import Client

sales, webhook_url, port = sys.argv[1:]
events: list[UnwrapWebhookEvent] = []


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        try:
            events.append(client.openai.webhooks.unwrap(body, dict(self.headers), secret=endpoint.signing_secret))
            self.send_response(204)
        except InvalidWebhookSignatureError:
            self.send_response(400)
        self.end_headers()


with Client() as client, HTTPServer(("127.0.0.1", int(port)), Receiver) as receiver:
    # A lasting application makes its endpoint once, and keeps the secret.
    endpoint = client.webhooks.create(webhook_url, name="Report app")
    try:
        run = client.run("Make a sales report.", skills=["sales-report"], files=sales, background=True)
        # The endpoint is told of all of the project's background runs.
        while not any(getattr(event.data, "id", None) == run.id for event in events):
            receiver.handle_request()
    finally:
        client.webhooks.delete(endpoint.id)

    run = client.responses.get(run.id)
    if run.status != "completed":
        sys.exit(run.error.message if run.error else f"The run is {run.status}.")
    print(run.output_text)
    for artifact in run.artifacts:
        print(client.artifacts.link(artifact, expires_in=600).url)
