"""How each part of the service is built from its settings and the parts before it."""
