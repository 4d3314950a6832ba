"""The HTTP application and the list of its routes."""

from litestar import Litestar, Router
from litestar.plugins import PluginProtocol
from litestar.routes import HTTPRoute
from litestar.types import ASGIApp, ControllerRouterHandler

from skillyard.api import failures, public, spec
from skillyard.api.admission import BearerAuth
from skillyard.api.content_types import ContentTypeCheck
from skillyard.api.handlers import providers
from skillyard.api.reference import reference_routes
from skillyard.api.replicas import operations_route
from skillyard.api.retries import Retries
from skillyard.api.routes import (
    artifacts,
    container_exec,
    container_files,
    containers,
    conversations,
    evals,
    feeds,
    files,
    keys,
    models,
    responses,
    secrets,
    sessions,
    skills,
    tables,
    usage,
    webhooks,
)
from skillyard.api.warnings import Warnings
from skillyard.console.site import not_found, root, site
from skillyard.errors import InvalidRequest
from skillyard.mcp.route import mcp_route
from skillyard.server.health import health_routes
from skillyard.server.observation import observed
from skillyard.server.requests import OpenRequests
from skillyard.server.settings import ServerSettings
from skillyard.server.wiring import Wiring


class _App(Litestar):
    @staticmethod
    def _get_default_plugins(plugins: list[PluginProtocol]) -> list[PluginProtocol]:
        """No handler uses Pydantic or attrs. Litestar would import both, since other packages install them."""
        return plugins


def build_app(wiring: Wiring, settings: ServerSettings, requests: OpenRequests) -> ASGIApp:
    services = wiring.services
    auth, retries = BearerAuth(services.admission), Retries(services.attempts, services.replies)
    content_type, warnings = ContentTypeCheck(), Warnings()
    v1 = Router(
        "/v1",
        route_handlers=[
            artifacts.router,
            container_exec.router,
            container_files.router,
            containers.router,
            conversations.router,
            feeds.router,
            evals.router,
            files.router,
            keys.router,
            models.router,
            responses.router,
            secrets.router,
            sessions.router,
            skills.router,
            tables.router,
            usage.router,
            webhooks.router,
        ],
        # Without the lambda, Litestar would deep-copy them.
        middleware=[lambda app: auth(content_type(retries(warnings(app))))],
    )
    dependencies = providers(services)
    reference = reference_routes(lambda: spec.describe(v1, dependencies))
    routes: list[ControllerRouterHandler] = [v1, public.router, health_routes(wiring), reference, root, site(services)]
    routes.append(mcp_route(services))
    if not services.storage.catalog.embedded:
        routes.append(operations_route)
    app = _App(
        routes,
        dependencies=dependencies,
        exception_handlers={Exception: failures.render, 404: not_found, 500: failures.render},
        request_max_body_size=settings.max_request_bytes,
        logging_config=None,
        openapi_config=None,  # Litestar's own pages load their assets from other hosts.
    )
    _resolve_dependencies_serially(app)
    served = observed(requests.track(app))
    return _traced(served) if settings.tracing else served


def _resolve_dependencies_serially(app: Litestar) -> None:
    """Litestar starts a task for each dependency that shares a batch. Ours never wait, so that is wasted time."""
    for route in app.routes:
        for _, model in route.route_handler_map.values() if isinstance(route, HTTPRoute) else ():
            model.dependency_batches = [{each} for batch in model.dependency_batches for each in batch]


def _traced(app: ASGIApp) -> ASGIApp:
    try:
        from skillyard.server.tracing import traced
    except ImportError as error:
        raise InvalidRequest(
            "SKILLYARD_TRACING needs the `tracing` extra: pip install '.[tracing]'", code="invalid_setting"
        ) from error
    return traced(app)
