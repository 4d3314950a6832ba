"""The HTTP application over a set of assembled parts."""

import importlib
import pkgutil

from litestar import Litestar, Router
from litestar.di import Provide
from litestar.routes import HTTPRoute
from litestar.types import ASGIApp

from skillyard.api import failures, routes, spec
from skillyard.api.admission import Admission
from skillyard.api.handlers import provide_caller, provide_paging
from skillyard.api.reference import reference_routes
from skillyard.api.retries import Retries
from skillyard.errors import InvalidRequest
from skillyard.projects.attempts import Attempts
from skillyard.projects.keys import Keys
from skillyard.projects.quotas import Quotas
from skillyard.server.assembly import Parts
from skillyard.server.health import health_routes
from skillyard.server.observation import observed
from skillyard.server.settings import ServerSettings


def build_app(parts: Parts) -> ASGIApp:
    settings = parts.settings[ServerSettings]
    modules = [f"{routes.__name__}.{module.name}" for module in pkgutil.iter_modules(routes.__path__)]
    admission, retries = Admission(parts.get(Keys), parts.get(Quotas)), Retries(parts.get(Attempts))
    v1 = Router(
        "/v1",
        route_handlers=[importlib.import_module(module).router for module in modules],
        middleware=[lambda app: admission(retries(app))],  # Litestar would make deep copies of the objects.
    )
    dependencies = {name: _constant(part) for name, part in parts.objects.items()}
    dependencies |= {"caller": Provide(provide_caller), "paging": Provide(provide_paging)}
    app = Litestar(
        [v1, health_routes(parts), reference_routes(lambda: spec.describe(v1, dependencies)), *parts.routes],
        dependencies=dependencies,
        exception_handlers={Exception: failures.render, 500: failures.render},
        request_max_body_size=settings.max_request_bytes,
        logging_config=None,
        openapi_config=None,  # Litestar's own pages load their assets from other hosts.
    )
    _resolve_in_turn(app)
    return _traced(observed(app)) if settings.tracing else observed(app)


def _constant(part: object) -> Provide:
    async def provide() -> object:
        return part

    return Provide(provide, use_cache=True)


def _resolve_in_turn(app: Litestar) -> None:
    """Litestar starts a task for each of a handler's dependencies, unless it is alone in its batch. Ours never wait."""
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
