"""How each part of the service is built from its settings and the parts before it."""

ORDER = (
    "storage",
    "projects",
    "secrets",
    "skills",
    "images",
    "runtime",
    "network",
    "workspaces",
    "tables",
    "models",
    "sessions",
    "search",
    "runs",
    "portability",
    "console",
)
