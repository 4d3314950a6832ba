"""The pages of containers, and of the uploads that they are given."""

from skillyard.console.pages.containers import files, history, imports, lifecycle, shell, skills, tables, uploads

routes = [
    route for pages in (lifecycle, skills, files, tables, imports, shell, history, uploads) for route in pages.routes
]
