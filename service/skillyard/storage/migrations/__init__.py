"""Alembic migrations. A revision's id is the number at the start of its file's name."""

from pathlib import Path

import sqlalchemy as sa

from skillyard.errors import InvalidRequest, Unavailable
from skillyard.storage.catalog import Catalog, serialize

_HERE = Path(__file__).parent


def migrate(catalog: Catalog) -> None:
    """Bring the catalog up to date in one transaction. Replicas that start together wait for a lock."""
    known = _known_revisions()
    current = catalog.transact(_revision, writes=False)
    if current is not None and current not in known:
        raise Unavailable(
            f"The catalog is at revision {current}, from a newer Skillyard than this one. Upgrade Skillyard.",
            code="catalog_too_new",
        )
    if current is None and "search_path" in str(catalog.engine.url.query.get("options")):
        catalog.transact(_refuse_to_hide_old_catalog, writes=False)
    if current != known[-1]:
        catalog.transact(_upgrade, writes=True)


def is_outdated(catalog: Catalog) -> bool:
    """Whether an earlier release wrote it. An empty catalog is not outdated."""
    return catalog.transact(_revision, writes=False) in _known_revisions()[:-1]


def _known_revisions() -> list[str]:
    return sorted(path.name[:4] for path in (_HERE / "versions").glob("[0-9]*.py"))


def _revision(db: sa.Connection) -> str | None:
    if not sa.inspect(db).has_table("alembic_version"):
        return None
    revision: str | None = db.scalar(sa.text("SELECT version_num FROM alembic_version"))
    return revision


def _refuse_to_hide_old_catalog(db: sa.Connection) -> None:
    """Release 0.1 ignored the URL's `search_path`. Following it now would start an empty catalog beside that one."""
    query = sa.text(
        "SELECT table_schema FROM information_schema.tables WHERE table_name IN ('pins', 'refs', 'erasures') "
        "GROUP BY table_schema HAVING count(*) = 2 AND bool_and(table_name <> 'erasures')"  # 0.1 had no `erasures`.
    )
    if schema := db.scalar(query):
        raise InvalidRequest(
            f"Schema '{schema}' holds a catalog of Skillyard 0.1, which ignored the search_path in database_url. "
            "Remove search_path from the URL to go on with that catalog. If it is another installation's, upgrade "
            "that one first.",
            code="invalid_setting",
        )


def _upgrade(db: sa.Connection) -> None:
    # Most starts have nothing to migrate, and need not pay for the import.
    from alembic import command
    from alembic.config import Config

    serialize(db, "migrate")
    config = Config(attributes={"connection": db})
    config.set_main_option("script_location", str(_HERE).replace("%", "%%"))
    command.upgrade(config, "head")
