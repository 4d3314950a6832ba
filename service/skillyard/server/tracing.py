"""One OpenTelemetry span for each request, continuing the caller's trace."""

from litestar.types import ASGIApp, Message, Receive, Scope, Send
from opentelemetry import propagate, trace
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor


def traced(app: ASGIApp) -> ASGIApp:
    """The stock ASGI instrumentation records full URLs, which hold names that users chose. This records routes."""
    resource = Resource.create({"service.name": "skillyard"}).merge(OTELResourceDetector().detect())
    provider = TracerProvider(resource=resource)
    provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(provider)
    tracer = provider.get_tracer("skillyard")

    async def trace_request(scope: Scope, receive: Receive, send: Send) -> None:
        parent = propagate.extract(
            {name.decode("latin-1"): value.decode("latin-1") for name, value in scope["headers"]}
        )
        method = str(scope.get("method"))
        with tracer.start_as_current_span(method, parent, trace.SpanKind.SERVER) as span:

            async def send_and_note(message: Message) -> None:
                if message["type"] == "http.response.start":
                    route = scope.get("path_template", "")
                    span.update_name(f"{method} {route}".strip())
                    span.set_attribute("http.request.method", method)
                    span.set_attribute("http.route", route)
                    span.set_attribute("http.response.status_code", message["status"])
                    span.set_attribute("skillyard.request_id", dict(message["headers"])[b"x-request-id"].decode())
                    if message["status"] >= 500:
                        span.set_status(trace.StatusCode.ERROR)
                await send(message)

            await app(scope, receive, send_and_note)

    return trace_request
